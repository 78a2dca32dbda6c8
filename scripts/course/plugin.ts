/**
 * The Vite plugin that puts docs/course/ into the lab, as the module "virtual:course". Every chapter is a page, and so is
 * every doc and source file that the course links to. Each page is a chunk of its own, which is fetched when it is opened.
 */
import { readdirSync, readFileSync } from "node:fs";
import type { Plugin } from "vite";
import { linksIn, renderPage, targetOf } from "./render.ts";

const MODULE = "virtual:course";
const FOLDER = "docs/course";
const CONTENTS = `${FOLDER}/README.md`;
const CHAPTER = /^docs\/course\/\d\d-(.+)\.md$/;

/** `root` is the repository's folder. */
export function course(root: string): Plugin {
  const read = (path: string): string => readFileSync(`${root}/${path}`, "utf8");
  return {
    name: "course",
    resolveId: (id) => (id.startsWith(MODULE) ? `\0${id}` : undefined),
    load(id) {
      if (!id.startsWith(`\0${MODULE}`)) return undefined;
      const chapters = readdirSync(`${root}/${FOLDER}`)
        .map((name) => `${FOLDER}/${name}`)
        .filter((path) => CHAPTER.test(path))
        .sort();
      const pages = pagesOf([CONTENTS, ...chapters], read);
      const path = pages.find((page) => id === `\0${moduleOf(page)}`);
      if (!path) return indexModule(chapters, pages, read);

      const images: string[] = [];
      const parts = renderPage(path, {
        read: (file) => {
          this.addWatchFile(`${root}/${file}`);
          return read(file);
        },
        addressOf: (file, anchor) => (pages.includes(file) ? addressOf(file, anchor) : undefined),
        imageUrl: (file) => `image:${images.push(file) - 1}`,
      });
      // An image is imported, so that Vite copies it into the build and gives its address there.
      return `${images.map((file, index) => `import image${index} from ${JSON.stringify(`${root}/${file}`)};`).join("")}
        const images = [${images.map((_, index) => `image${index}`)}];
        export default ${JSON.stringify(parts)}.map((html) => html.replace(/(?<=src=")image:(\\d+)/g, (_, n) => images[n]));`;
    },
  };
}

function pagesOf(own: readonly string[], read: (path: string) => string): string[] {
  const linked = own.flatMap((path) => linksIn(read(path)).map(({ href }) => targetOf(path, href)?.[0] ?? ""));
  return [...new Set([...own, ...linked.filter((path) => /\.(md|ts)$/.test(path))])];
}

function indexModule(chapters: readonly string[], pages: readonly string[], read: (path: string) => string): string {
  const listed = chapters.map((path) => ({ name: nameOf(path), title: /^# (.*)/.exec(read(path))?.[1] }));
  const loaders = pages.map((path) => `${JSON.stringify(nameOf(path))}: () => import("${moduleOf(path)}")`);
  return `export const chapters = ${JSON.stringify(listed)};
    export const pages = new Map(Object.entries({ ${loaders} }));`;
}

/** The ending tells Vite that the module is JavaScript, whatever the page was made from. */
function moduleOf(path: string): string {
  return `${MODULE}/${path}.js`;
}

/** A chapter's name leaves its number out, so that links to it outlast a change of order. */
function nameOf(path: string): string {
  return path === CONTENTS ? "" : (CHAPTER.exec(path)?.[1] ?? path);
}

function addressOf(path: string, anchor?: string): string {
  const page = [nameOf(path), anchor].filter((part) => part !== undefined).join("#");
  return page ? `#/course?${new URLSearchParams({ page })}` : "#/course";
}

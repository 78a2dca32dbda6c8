/**
 * The Vite plugin that puts docs/course/ into the lab, as the module "virtual:course". Every chapter is a page, and so is
 * every doc and source file that links lead to. Each page is a chunk of its own, which is fetched when it is opened.
 */
import { readFileSync } from "node:fs";
import type { Plugin } from "vite";
import { linkToPage } from "../../demo/course/link.ts";
import { linksIn, renderPage, targetOf } from "./render.ts";

const MODULE = "virtual:course";
const CONTENTS = "docs/course/README.md";
const PAGE = /\.(md|ts)$/;
const CHAPTER = /^docs\/course\/\d\d-(.+)\.md$/;

/** `root` is the repository's folder. */
export function course(root: string): Plugin {
  const read = (path: string): string => readFileSync(`${root}/${path}`, "utf8");
  return {
    name: "course",
    resolveId: (id) => (id.startsWith(MODULE) ? `\0${id}` : undefined),
    load(id) {
      if (!id.startsWith(`\0${MODULE}`)) return undefined;
      if (id === `\0${MODULE}`) return indexModule(read);

      const path = id.slice(`\0${MODULE}/`.length, -".js".length);
      const images: string[] = [];
      const parts = renderPage(path, {
        read: (file) => {
          this.addWatchFile(`${root}/${file}`);
          return read(file);
        },
        addressOf: (file, anchor) =>
          PAGE.test(file) ? linkToPage(nameOf(file) + (anchor ? `#${anchor}` : "")) : undefined,
        imageUrl: (file) => `image:${images.push(file) - 1}`,
      });
      // An image is imported, so that Vite copies it into the build and gives its address there.
      return `${images.map((file, index) => `import image${index} from ${JSON.stringify(`${root}/${file}`)};`).join("")}
        const images = [${images.map((_, index) => `image${index}`)}];
        export default ${JSON.stringify(parts)}.map((html) => html.replace(/(?<=src=")image:(\\d+)/g, (_, n) => images[n]));`;
    },
  };
}

/** The contents, and every page that links lead to from there. A Set's loop also visits what is added during it. */
function pagesOf(read: (path: string) => string): string[] {
  const pages = new Set([CONTENTS]);
  for (const path of pages) {
    const targets = path.endsWith(".md") ? linksIn(read(path)).map(({ href }) => targetOf(path, href)?.[0] ?? "") : [];
    for (const target of targets.filter((file) => PAGE.test(file))) pages.add(target);
  }
  return [...pages];
}

function indexModule(read: (path: string) => string): string {
  const pages = pagesOf(read);
  const chapters = pages.filter((path) => CHAPTER.test(path)).sort();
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

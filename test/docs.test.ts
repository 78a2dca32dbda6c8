import { existsSync, readdirSync, readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { linksIn, renderPage, targetOf } from "../scripts/course/render.ts";

const root = new URL("../", import.meta.url);
const read = (path) => readFileSync(new URL(path, root), "utf8");
const docs = readdirSync(new URL("docs", root), { recursive: true }).map(
  (name) => `docs/${name.replaceAll("\\", "/")}`,
);
const pages = ["README.md", ...docs.filter((path) => path.endsWith(".md"))];
const links = pages.flatMap((from) =>
  linksIn(read(from)).flatMap(({ href }) => {
    const [path, anchor] = targetOf(from, href) ?? [];
    return path ? [{ from, path, anchor }] : [];
  }),
);

test("every link in the docs leads to a file, and to a heading if it names one", () => {
  const site = { read, addressOf: () => undefined, imageUrl: () => "" };
  const html = new Map(pages.map((path) => [path, renderPage(path, site).join("")]));
  const broken = links.filter(
    ({ path, anchor }) => !existsSync(new URL(path, root)) || (anchor && !html.get(path)?.includes(` id="${anchor}"`)),
  );
  expect(broken).toEqual([]);
});

test("every page and picture is linked from another page", () => {
  const isLinked = (file) => links.some(({ from, path }) => path === file && from !== file);
  expect(docs.filter((path) => /\.\w+$/.test(path) && !isLinked(path))).toEqual([]);
});

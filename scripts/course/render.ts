/**
 * Turns the repository's files into the HTML of the lab's course. A chapter is plain Markdown, in which two kinds of link
 * mean more in the lab if they stand alone in a paragraph and have a title:
 *
 *   [Run it in the lab](../lab.md#course "experiment")     becomes the chapter's experiment
 *   [`trainStep`](../../src/train/step.ts "trainStep")     is followed by that declaration, cut from the file
 */
import { posix } from "node:path";
import GithubSlugger from "github-slugger";
import highlighter from "highlight.js/lib/common";
import { Marked, type Token, type Tokens } from "marked";
import { excerptOf } from "./excerpt.ts";

/** Paths are from the repository's root. */
export interface Site {
  read(path: string): string;
  /** The lab's address of a file, if the lab has a page for it. */
  addressOf(path: string, anchor?: string): string | undefined;
  imageUrl(path: string): string;
}

/** The page's HTML before its experiment, and after it if it has one. */
export function renderPage(path: string, site: Site): string[] {
  const text = site.read(path);
  if (!path.endsWith(".md")) return [`<h1>${escaped(path)}</h1>${codeBlock(text, "typescript")}`];

  const slugger = new GithubSlugger();
  const marked = new Marked({
    // No-break spaces keep a product such as 6 · N on one line.
    walkTokens(token) {
      if (token.type === "text") token.text = token.text.replaceAll(" · ", "\u00a0·\u00a0");
    },
    renderer: {
      heading({ tokens, depth, text }) {
        return `<h${depth} id="${slugger.slug(text)}">${this.parser.parseInline(tokens)}</h${depth}>`;
      },
      link({ href, tokens }) {
        const target = targetOf(path, href);
        const [label, address] = [this.parser.parseInline(tokens), target ? site.addressOf(...target) : href];
        return address ? `<a href="${escaped(address)}">${label}</a>` : label;
      },
      image: ({ href, text }) => `<img src="${site.imageUrl(posix.join(path, "..", href))}" alt="${escaped(text)}">`,
      code: ({ text, lang }) => codeBlock(text, lang),
      paragraph({ tokens }) {
        const [link] = tokens;
        if (tokens.length > 1 || link.type !== "link" || !link.title) return false;
        if (link.title === "experiment") return EXPERIMENT;
        const file = posix.join(path, "..", link.href);
        const code = codeBlock(excerptOf(file, site.read(file), link.title), "typescript");
        return `<figure class="excerpt"><figcaption>${this.parser.parseInline(tokens)}</figcaption>${code}</figure>`;
      },
    },
  });
  // A table may be wider than a phone, and whatever scrolls has to take the keyboard's focus.
  return marked.parse(text, { async: false }).replaceAll("<table>", '<table tabindex="0">').split(EXPERIMENT);
}

const EXPERIMENT = "<!-- experiment -->";

/** Every link and image of a Markdown text. */
export function linksIn(markdown: string): (Tokens.Link | Tokens.Image)[] {
  const [marked, found] = [new Marked(), [] as Token[]];
  marked.walkTokens(marked.lexer(markdown), (token) => void found.push(token));
  return found.filter((token): token is Tokens.Link | Tokens.Image => token.type === "link" || token.type === "image");
}

/** The file and the heading that a link leads to, unless it leads to another site. */
export function targetOf(from: string, href: string): [path: string, anchor?: string] | undefined {
  if (URL.canParse(href)) return undefined;
  const [file, anchor] = href.split("#");
  return [file ? posix.join(from, "..", file) : from, anchor];
}

function codeBlock(code: string, language = ""): string {
  // As TypeScript, a kernel would be one long string. WGSL's syntax is close enough to Rust's.
  const grammar = code.includes("/* wgsl */") ? "rust" : language;
  const html = highlighter.getLanguage(grammar)
    ? highlighter.highlight(code, { language: grammar }).value
    : escaped(code);
  return `<pre class="${escaped(language)}" tabindex="0"><code>${html}</code></pre>`;
}

function escaped(text: string): string {
  return highlighter.highlight(text, { language: "plaintext" }).value;
}

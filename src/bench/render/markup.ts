/** Text that is already safe as HTML. Only `html` makes it, so text from a report cannot be left unescaped. */
class Markup {
  constructor(readonly source: string) {}
}

export type { Markup };

type Part = Markup | string | number | undefined | readonly Part[];

/** A template tag that escapes every string put into it. */
export function html(literals: TemplateStringsArray, ...parts: Part[]): Markup {
  return new Markup(literals.reduce((source, literal, index) => source + sourceOf(parts[index - 1]) + literal));
}

function sourceOf(part: Part): string {
  if (part === undefined) return "";
  if (part instanceof Markup) return part.source;
  if (typeof part === "number") return String(Math.round(part * 10) / 10);
  if (typeof part === "string") return part.replace(/[&<>"']/g, (character) => `&#${character.charCodeAt(0)};`);
  return part.map(sourceOf).join("");
}

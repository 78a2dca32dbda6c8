/** Reading and changing a value of data.columns, such as "prompt=question,completion=answer". */

/** The usual parts, with the lab's names for them. */
export const PARTS = {
  prompt: "Prompt",
  completion: "Answer",
  context: "Context",
  system: "System message",
  messages: "Whole chat",
  text: "Plain text",
};

export type Part = keyof typeof PARTS;

/** A row is a pair, a chat or a text, so choosing a part of one shape gives up those of the others. */
const SHAPES: readonly (readonly string[])[] = [["prompt", "completion", "context"], ["messages"], ["text"]];

export function partsIn(columns = ""): Map<string, string> {
  const entries = columns.split(",").flatMap((entry): [string, string][] => {
    const [, part, column] = /^([^=]*)=(.*)$/s.exec(entry) ?? [];
    return part ? [[part.trim(), column.trim()]] : [];
  });
  return new Map(entries);
}

/** With no `column`, the file's own names decide that part again. A column plays one part at most. */
export function withPart(columns: string | undefined, part: Part, column: string): string {
  const rivals = SHAPES.flat().includes(part) ? SHAPES.filter((shape) => !shape.includes(part)).flat() : [];
  const isDisplaced = (other: string, its: string): boolean =>
    column !== "" && (its === column || rivals.includes(other));
  const kept = [...partsIn(columns)].filter(([other, its]) => other !== part && !isDisplaced(other, its));
  return [...kept, ...(column ? [[part, column]] : [])].map((entry) => entry.join("=")).join(",");
}

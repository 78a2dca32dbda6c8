import { parseSync } from "vite";

interface SyntaxNode {
  start: number;
  end: number;
  id?: { name?: string };
}

/** A named function, class or constant, cut from its file together with the comment above it. */
export function excerptOf(path: string, source: string, name: string): string {
  const declaration = find(parseSync(path, source).program, name);
  if (!declaration) throw new Error(`The course quotes ${name} from ${path}, which declares no such name.`);
  const lines = source.split(/\r?\n/);
  const lineOf = (offset: number): number => source.slice(0, offset).split("\n").length - 1;
  let first = lineOf(declaration.start);
  while (first > 0 && /^\s*(\/\*|\*|\/\/)/.test(lines[first - 1])) first--;
  const indent = lines[first].search(/\S/);
  return lines
    .slice(first, lineOf(declaration.end) + 1)
    .map((line) => line.slice(indent))
    .join("\n");
}

function find(node: unknown, name: string): SyntaxNode | undefined {
  if (typeof node !== "object" || node === null) return undefined;
  if ((node as SyntaxNode).id?.name === name) return node as SyntaxNode;
  return Object.values(node)
    .map((child) => find(child, name))
    .find(Boolean);
}

import { type ESTree, parseSync, Visitor } from "vite";

export interface Scan {
  /** Every module or file that the source names. A computed name is given up to its first variable part. */
  references: { specifier: string; line: number }[];
  /** The lines that use the `Deno` global. */
  denoLines: number[];
  syntaxErrors: string[];
}

/** Reads the syntax tree, so that words in comments and strings do not count. */
export function scan(path: string, source: string): Scan {
  const { program, errors } = parseSync(path, source);
  const found: Scan = { references: [], denoLines: [], syntaxErrors: errors.map((error) => error.message) };
  const lineOf = (node: ESTree.Node) => source.slice(0, node.start).split("\n").length;
  const refer = (node: ESTree.Node | null | undefined) => {
    const specifier = node && leadingText(node);
    if (specifier) found.references.push({ specifier, line: lineOf(node) });
  };

  new Visitor({
    ImportDeclaration: (node) => refer(node.source),
    ImportExpression: (node) => refer(node.source),
    TSImportType: (node) => refer(node.source),
    ExportAllDeclaration: (node) => refer(node.source),
    ExportNamedDeclaration: (node) => refer(node.source),
    NewExpression({ callee, arguments: [target, base] }) {
      const isUrl = callee.type === "Identifier" && callee.name === "URL";
      if (!isUrl || !base || source.slice(base.start, base.end) !== "import.meta.url") return;
      const text = leadingText(target);
      // Unlike an import, a URL is relative even without a leading dot.
      if (text) found.references.push({ specifier: `./${text}`, line: lineOf(target) });
    },
    Identifier(node) {
      if (node.name === "Deno") found.denoLines.push(lineOf(node));
    },
  }).visit(program);
  return found;
}

function leadingText(node: ESTree.Node): string | undefined {
  if (node.type === "TemplateLiteral") return node.quasis[0].value.raw;
  return node.type === "Literal" && typeof node.value === "string" ? node.value : undefined;
}

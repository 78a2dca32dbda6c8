// Parses a chat template with transformers' settings, into the tree that the interpreter walks.
import { parse, tokenize } from "@huggingface/jinja";
import type { Value } from "./values.ts";

interface Name {
  type: "Identifier";
  value: string;
}

export interface Call {
  type: "CallExpression";
  callee: Node;
  args: Node[];
}

export interface Loop {
  type: "For";
  loopvar: Node;
  iterable: Node;
  body: Node[];
  defaultBlock: Node[];
}

/** The library's nodes, as far as we look into them. It does not export their types. */
export type Node =
  | Name
  | Call
  | Loop
  | { type: "Program" | "Macro" | "Set" | "CallStatement"; body: Node[] }
  | { type: "If"; test: Node; body: Node[]; alternate: Node[] }
  | { type: "FilterStatement"; filter: Node; body: Node[] }
  | { type: "FilterExpression"; filter: Node; operand: Node }
  | { type: "TestExpression"; operand: Node; test: Name; negate: boolean }
  | { type: "BinaryExpression"; operator: { value: string }; left: Node; right: Node }
  | { type: "MemberExpression"; object: Node; property: Node; computed: boolean }
  | { type: "SelectExpression"; lhs: Node; test: Node }
  | { type: "KeywordArgumentExpression"; key: Name; value: Node }
  | { type: "KeywordSpreadExpression"; argument: Node }
  | { type: "Known"; value: Value }
  | { type: "Break" | "Continue" | "Comment" | "SliceExpression" };

/** transformers' own tag, which marks what the assistant wrote. */
const GENERATION_TAG = /(\{%-?\s*)(end)?generation(\s*-?%\})/g;
/** Such as `is not sameas true`. The library parses only the tests that take no argument. */
const TEST_WITH_ARGUMENT =
  /\sis\s+(not\s+)?(sameas|divisibleby|equalto|eq|ne)(?:\s*(\([^()]*\))|\s+([\w.]+|"[^"]*"|'[^']*'))/g;
const TAG = /\{%.*?%\}|\{\{.*?\}\}/gs;

export function parseTemplate(source: string): Node {
  const rewritten = source
    .replace(/\r\n?/g, "\n") // Python's Jinja reads every kind of line ending as \n.
    .replace(GENERATION_TAG, (_, open, isEnd, close) => open + (isEnd ? "endfilter" : "filter generation") + close)
    .replace(TAG, (tag) =>
      tag.replace(
        TEST_WITH_ARGUMENT,
        (_, not, test, a, b) => ` | is("${test}", ${a ?? b}) is ${not ? "false" : "true"}`,
      ),
    );
  const program = parse(tokenize(rewritten, { lstrip_blocks: true, trim_blocks: true })) as Node;
  delegateBodies(program);
  return program;
}

/** The library prints the bodies of macros and blocks itself. As programs of their own, they come back to us. */
function delegateBodies(node: Node): void {
  if (!("body" in node)) return;
  const others = node.type === "If" ? node.alternate : node.type === "For" ? node.defaultBlock : [];
  for (const child of [...node.body, ...others]) delegateBodies(child);
  if (["Program", "If", "For"].includes(node.type)) return;
  node.body = [Object.assign(parse([]), { body: node.body }) as Node];
}

import { describe, expect, test } from "vitest";
import { findCycles } from "../../scripts/check-imports/cycles.ts";
import { findViolations } from "../../scripts/check-imports/rules.ts";

describe("every way of naming a module counts", () => {
  test.each([
    'import { a } from "PATH";',
    'import "PATH";',
    'import type { A } from "PATH";',
    'type A = import("PATH").A;',
    'export { a } from "PATH";',
    'export type { A } from "PATH";',
    'export * from "PATH";',
    'const load = () => import("PATH");',
    "const load = () => import(`PATH`);",
    'import A from "PATH?worker";',
    'new Worker(new URL("PATH", import.meta.url), { type: "module" });',
  ])("%s", (form) => {
    const check = (target: string) => findViolations("src/graph/a.ts", `// é…\n${form.replace("PATH", target)}`);
    expect(check("../gpu/b.ts")).toEqual([]);
    expect(check("../train/b.ts")).toEqual([
      "src/graph/a.ts:2: imports src/train/b.ts, but src/train/ is not below src/graph/",
    ]);
    const sources = new Map([
      ["src/a.ts", form.replace("PATH", "./b.ts")],
      ["src/b.ts", 'import "./a.ts";'],
    ]);
    expect(findCycles(sources)).toEqual(["import cycle: src/a.ts → src/b.ts → src/a.ts"]);
  });
});

test.each([
  ["demo/a.tsx", "../src/index.ts"],
  ["demo/views/a.tsx", "../state.ts"],
  ["src/cli/a.ts", "../io/folder-store.ts"],
  ["src/cli/a.ts", "../../package.json"],
  ["src/gpu/a.ts", "../errors.ts"],
  ["src/kernels/matmul/a.ts", "../wgsl.ts"],
  ["src/errors.ts", "zod"],
  ["examples/a.ts", "shardlab/extend"],
])("%s may import %s", (path, specifier) => {
  expect(findViolations(path, `import "${specifier}";`)).toEqual([]);
});

test.each([
  ["demo/a.tsx", "../src/train/trainer.ts", "may use only src/index.ts"],
  ["src/parallel/a.ts", "../models/llama.ts", "is not below"],
  ["src/models/a.ts", "../parallel/mesh.ts", "is not below"],
  ["src/train/a.ts", "../index.ts", "is not below"],
  ["src/train/a.ts", "shardlab", "is not below"],
  ["src/errors.ts", "./gpu/device.ts", "is not below"],
  ["src/cli/a.ts", "../../test/support/browser.ts", "in no layer"],
  ["src/models/a.ts", "shardlab/extend", "is not below"],
  ["examples/a.ts", "../src/extend.ts", "may use only the package's entry points"],
  ["examples/a.ts", "zod", "may use only the package's entry points"],
  ["src/utils/a.ts", "zod", "in no layer"],
])("%s may not import %s", (path, specifier, reason) => {
  expect(findViolations(path, `import "${specifier}";`)).toEqual([expect.stringContaining(reason)]);
});

test.each(["Deno.cwd();", "globalThis.Deno.cwd();", "let file: Deno.FsFile;"])("%s stays out of shared code", (use) => {
  expect(findViolations("src/cli/a.ts", use)).toEqual([]);
  expect(findViolations("src/io/store/file-lock.ts", use)).toEqual([]);
  expect(findViolations("src/io/store/store.ts", use)).toEqual([expect.stringContaining("may use Deno")]);
});

test("a cycle is named without the files that lead to it, and two routes to one file are no cycle", () => {
  const cyclesOf = (imports: Record<string, string[]>): string[] =>
    findCycles(
      new Map(
        Object.entries(imports).map(([name, targets]) => [
          `${name}.ts`,
          targets.map((target) => `import "./${target}.ts";`).join("\n"),
        ]),
      ),
    );
  expect(cyclesOf({ a: ["b", "c"], b: ["d"], c: ["d", "absent"], d: [] })).toEqual([]);
  expect(cyclesOf({ a: ["b"], b: ["c"], c: ["d"], d: ["b", "b"] })).toEqual([
    "import cycle: b.ts → c.ts → d.ts → b.ts",
  ]);
});

test("comments and strings do not count", () => {
  expect(findViolations("src/gpu/a.ts", '// import "../cli/a.ts"; Deno.cwd()\nconst runtime = "Deno";')).toEqual([]);
});

test("a file that does not parse does not pass", () => {
  expect(findViolations("src/gpu/a.ts", "import {")).not.toEqual([]);
});

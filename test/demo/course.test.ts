import { readdirSync, readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { EXPERIMENTS } from "../../demo/course/experiments/by-chapter.ts";
import { Probe } from "../../demo/course/experiments/probe.ts";
import { readLink } from "../../demo/experiment/link.ts";
import { LESSONS } from "../../demo/lessons/lessons.ts";
import { excerptOf } from "../../scripts/course/excerpt.ts";
import { renderPage } from "../../scripts/course/render.ts";
import { checkClaims } from "./course-claims.ts";

const root = new URL("../../", import.meta.url);
const read = (path) => readFileSync(new URL(path, root), "utf8");
const files = readdirSync(new URL("docs/course", root))
  .filter((name) => /^\d/.test(name))
  .sort();
const chapters = files.map((name) => name.slice("00-".length, -".md".length));

test("every chapter has its experiment, a diagram, its source and a command, and every lesson has its chapter", () => {
  expect(chapters).toEqual(Object.keys(EXPERIMENTS));
  expect(chapters).toEqual(expect.arrayContaining(LESSONS.map(({ chapter }) => chapter)));
  for (const file of files) {
    const parts = renderPage(`docs/course/${file}`, { read, addressOf: (path) => path, imageUrl: (path) => path });
    expect(parts, file).toEqual([
      expect.stringMatching(/^<h1.*<img src="docs\/course\/figures\/.*Predict/s),
      expect.stringMatching(/<details>.*class="excerpt".*npx shardlab.*Exercise.*href="https:/s),
    ]);
    expect(read("docs/course/README.md")).toContain(`(${file})`);
  }
});

test.each(chapters)("with no WebGPU, the experiment on %s still gives what a trace can", (chapter) =>
  checkClaims(chapter, false),
);

// Timings on a busy machine could put these in any order, so the planner's times for the same passes stand in.
test("splitting the backward pass shrinks the bubble of unequal stages too, though less than the formula says", async () => {
  const bubbleOf = async (schedule) => {
    const fields = { "model.layers": 8, "parallel.pp": 4, "data.microBatch": 1, "parallel.schedule": schedule };
    return (await new Probe(false).trace(fields)).bubble;
  };
  const plain = await bubbleOf("1f1b");
  expect(await bubbleOf("zero-bubble")).toSatisfy((bubble) => bubble > 0.125 && bubble < plain);
  expect(await bubbleOf("dualpipe-v")).toSatisfy((bubble) => bubble > 0.0625 && bubble < plain);
});

test("an excerpt is a declaration with its comment, and a name that has gone fails the build", () => {
  const source =
    "// é\r\nfunction outer() {\r\n  const a = 1;\r\n  /** Why. */\r\n  function inner() {\r\n    a;\r\n  }\r\n}";
  expect(excerptOf("a.ts", source, "inner")).toBe("/** Why. */\nfunction inner() {\n  a;\n}");
  expect(() => excerptOf("a.ts", source, "gone")).toThrow("quotes gone from a.ts");
});

test("the released address of the lessons opens the course, and only the course has pages", () => {
  expect(readLink("#/lessons")).toEqual({ view: "course", settings: {} });
  expect(readLink("#/course?page=zero")).toEqual({ view: "course", settings: {}, page: "zero" });
  expect(readLink("#/train?page=zero").fault).toBe('This view has no setting "page".');
});

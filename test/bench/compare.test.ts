import { expect, test } from "vitest";
import { compareReports, readReport } from "../../src/bench/compare.ts";
import { InputError } from "../../src/errors.ts";
import { kernel, report, timed } from "./render-fixture.ts";

test("a report survives JSON", () => {
  expect(readReport(JSON.parse(JSON.stringify(report())), "old.json")).toEqual(report());
});

test("a report that version 0.1.0 wrote still opens, with nothing lost", () => {
  // Some rows of that version's `bench --quick --out FILE.json`.
  const json = JSON.parse(Deno.readTextFileSync(new URL("../fixtures/bench/report-0.1.0.json", import.meta.url)));
  const old = readReport(json, "old.json");
  expect(old).toEqual(json);
  expect(compareReports(old, report({ kernels: old.kernels, models: old.models })).compared).toBe(4);
});

test.each([
  [null, "old.json is not a benchmark report. Write one"],
  [[1], "old.json is not a benchmark report. Write one"],
  [{ name: "shardlab" }, "old.json is not a benchmark report. Write one"],
  [{ ...report(), ceilings: { gflops: "fast" } }, "ceilings.gflops"],
  [{ format: 2 }, "old.json has report format 2, and this version reads format 1"],
])("bad input %# is refused with its cause", (json, message) => {
  expect(() => readReport(json, "old.json")).toThrow(InputError);
  expect(() => readReport(json, "old.json")).toThrow(message);
});

test.each([
  { ms: 109, spread: 0, changes: 0 },
  { ms: 111, spread: 0, changes: 1 },
  { ms: 125, spread: 0.15, changes: 0 },
  { ms: 135, spread: 0.15, changes: 1 },
])("100 ms against $ms ms, each ±$spread, is $changes changes either way round", ({ ms, spread, changes }) => {
  const [a, b] = [100, ms].map((time) => report({ kernels: [kernel({ time: timed(time, spread) })] }));
  expect(compareReports(a, b).changes).toHaveLength(changes);
  expect(compareReports(b, a).changes).toHaveLength(changes);
});

test("only equal ids are compared, and a new failure is the worst change", () => {
  const old = report({ kernels: ["faster", "slower", "broken", "same", "gone"].map((id) => kernel({ id })) });
  const now = report({
    kernels: [
      kernel({ id: "faster", time: timed(5) }),
      kernel({ id: "slower", time: timed(20) }),
      kernel({ id: "broken", time: undefined, failure: "Wrong." }),
      kernel({ id: "same" }),
      kernel({ id: "new" }),
    ],
    models: [],
  });
  const { compared, changes } = compareReports(old, now);
  expect(changes.map(({ id }) => id)).toEqual(["broken", "slower", "faster"]);
  expect(compared).toBe(7); // Four kernels, the decoding, the collective and the layout.
});

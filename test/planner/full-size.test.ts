import { expect, test } from "vitest";
import { plan, recipes } from "../../src/index.ts";
import { peakCount, quantizeKernel, recordPeakKernel } from "../../src/kernels/fp8/kernel.ts";
import { LOOP_BUDGET } from "../../src/kernels/kernel.ts";

const shallow = (name, overrides) => {
  const { full } = recipes[name];
  const layout = { "parallel.pp": 1, "parallel.virtualStages": 1, "model.layers": 1 };
  const globalBatch = (full.parallel?.dp ?? 1) * (full.data.microBatch ?? 1);
  return plan(full, { overrides: { ...layout, "data.globalBatch": globalBatch, ...overrides } });
};

// A kernel's sizes do not depend on the depth or the number of micro-batches, so one of each stands for all.
const distinct = new Map(Object.entries(recipes).map(([name, { full }]) => [JSON.stringify(full), name]));
distinct.delete(undefined);

test.each([...distinct.values()])("%s plans at full width in each precision", async (name) => {
  for (const precision of ["f32", "bf16", "fp8"]) {
    expect((await shallow(name, { "trainer.precision": precision })).stepMs).toBeGreaterThan(0);
  }
});

test.each([
  ["llama2-70b-lora", { "data.seqLength": 65_536 }],
  ["mixtral-8x7b", { "data.seqLength": 2 ** 20, "model.topK": 5, "model.vocab": 256 }],
])("%s plans with %o", async (name, overrides) => {
  expect((await shallow(name, overrides)).stepMs).toBeGreaterThan(0);
});

test("the peak of the largest tensor that can be indexed takes no long loop", () => {
  const [rows, width] = [2 ** 17, 2 ** 17];
  const { team } = recordPeakKernel(peakCount(rows, width), { adapterClass: "software" }).grid;
  expect(2 ** 32 / quantizeKernel(rows, width).grid.tasks).toBeLessThanOrEqual(LOOP_BUDGET);
  expect(peakCount(rows, width) / 4 / team).toBeLessThanOrEqual(LOOP_BUDGET);
});

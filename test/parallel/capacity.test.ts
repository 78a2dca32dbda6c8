// An expert's capacity in a whole model. The kernel cases check which tokens are dropped, against float64.
import { expect, test } from "vitest";
import { plan, recipes } from "../../src/index.ts";
import { metricsOf } from "../../src/train/metrics/metrics.ts";
import { sum } from "../../src/util/math.ts";
import { relativeError } from "../support/numbers.ts";
import { withProbe } from "../support/probe.ts";
import { layout, MODELS, raggedStore } from "../support/sharded.ts";

const MODEL = { ...MODELS.mixtral, "model.layers": 2, "data.packing": true, "data.globalBatch": 4 };

function stepOf(factor, words = "") {
  const overrides = { ...MODEL, "model.capacityFactor": factor, ...layout(words) };
  const use = async ({ cluster, recipe, batch }) => {
    const [evaluated] = await cluster.steps((rank) => rank.evaluate([batch]));
    const [result] = await cluster.steps((rank) => rank.train([{ batch, lr: 0 }]));
    const metrics = metricsOf(recipe, cluster.summaries, { step: 1, batch, lr: 0, stepMs: 1 }, result);
    return { ...metrics, totals: result.totals, evaluated: evaluated.totals.loss[0] };
  };
  return withProbe(overrides, use, { store: raggedStore() });
}

test("a capacity drops tokens in training alone, and the same ones under every layout", async () => {
  const [dropless, ample, tight] = [await stepOf(undefined), await stepOf(3), await stepOf(0.75)];
  expect(dropless).not.toHaveProperty("droppedShare");
  expect(ample).toMatchObject({ loss: dropless.loss, gradNorm: dropless.gradNorm, droppedShare: 0 });

  // Each of 6 experts takes at most 0.75 · 2 · 24 / 6 = 6 tokens of each of 4 sequences, in each of 2 layers.
  expect(Math.max(...tight.totals["kept loads"])).toBeLessThanOrEqual(6 * 4 * 2);
  const assigned = sum([...tight.totals["loads 0"], ...tight.totals["loads 1"]]);
  expect(tight.droppedShare).toBeGreaterThanOrEqual(1 - (6 * 6 * 4 * 2) / assigned);
  expect(tight.loss).not.toBe(dropless.loss);
  expect(tight.evaluated).toBe(dropless.evaluated);

  for (const words of [
    "cp=2 dp=2 ep=2 microBatch=1 transport=shared",
    "tp=2 sp recompute transport=shared",
    "dp=2 ep=2",
  ]) {
    const sharded = await stepOf(0.75, words);
    expect(sharded.droppedShare, words).toBe(tight.droppedShare);
    for (const name of ["loss", "gradNorm"])
      expect(relativeError([sharded[name]], [tight[name]]), words).toBeLessThan(1e-5);
  }
});

test("a capacity brings the worst case down to about the expected memory", async () => {
  const { full } = recipes["qwen3-30b-a3b"];
  const [dropless, limited] = [await plan(full), await plan(full, { overrides: { "model.capacityFactor": 1.25 } })];
  expect(dropless.peakBytes / dropless.expectedBytes).toBeGreaterThan(2);
  expect(limited.peakBytes / limited.expectedBytes).toSatisfy((ratio) => ratio > 1 && ratio < 1.15);
});

import { expect, test } from "vitest";
import { Trainer } from "../../src/index.ts";
import { reuseWorkers } from "../support/reuse-workers.ts";
import { readMetrics, storeWithText, TEXT, TINY, train } from "../support/runs.ts";

reuseWorkers();

test.each([{}, { "parallel.tp": 2 }])("monitors report on a run without changing it: %o", async (layout) => {
  const store = storeWithText();
  const plain = await train({ overrides: layout });
  const mine = {
    onGradient: (_, values) => ({ sizes: values.length }),
    onStep: ({ loss }) => ({ bits: loss / Math.LN2, loss: 0 }),
  };
  const overrides = { ...layout, "trainer.monitors": "speed, time, gradients, zeros, memory", "trainer.logEvery": 3 };
  await train({ store, overrides, monitors: [mine], out: "run" });
  const lines = await readMetrics(store, "run");

  const essentials = ({ loss, gradNorm, bytesSent, valLoss }) => [loss, gradNorm, bytesSent, valLoss];
  expect(lines.map(essentials)).toEqual(plain.map(essentials));
  expect(lines.filter(({ gradNorms }) => gradNorms).map(({ step }) => step)).toEqual([3, 6, 8]);
  const { gradNorm, gradNorms, gradZeros, allGradZeros, sizes, bits, loss, memory, peakBytes, secondsLeft } = lines[7];
  expect(Math.hypot(...Object.values(gradNorms))).toBeCloseTo(gradNorm, 4);
  // A byte that the text lacks has a row of zeros in the embedding's gradient.
  const zeroRows = gradZeros["model.embed_tokens.weight"] / 32;
  expect(Number.isInteger(zeroRows) && zeroRows >= 256 - new Set(TEXT).size && zeroRows < 256).toBe(true);
  expect(allGradZeros).toBeGreaterThanOrEqual(32 * zeroRows);
  expect([sizes["lm_head.weight"], bits, memory.total, secondsLeft]).toEqual([256 * 32, loss / Math.LN2, peakBytes, 0]);
  expect(lines[7].perSecond.tokens).toBeCloseTo((8 * 64_000) / lines.reduce((sum, { stepMs }) => sum + stepMs, 0), 3);
});

test("an unknown monitor is refused, with the known ones", async () => {
  await expect(train({ overrides: { "trainer.monitors": "sped" } })).rejects.toThrow("some of speed,time");
});

test("a monitor may use the model", async () => {
  const store = storeWithText();
  const onStep = async () => ({ letters: (await trainer.generate("It", { tokens: 1, temperature: 0 })).length });
  const trainer = await Trainer.open(TINY, { store, monitors: [{ onStep }], out: "run" });
  await trainer.run().finally(() => trainer.close());
  expect((await readMetrics(store, "run")).map(({ letters }) => letters)).toEqual(Array(8).fill(1));
});

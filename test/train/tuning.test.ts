import { expect, test } from "vitest";
import packageJson from "../../package.json" with { type: "json" };
import { profileRun } from "../../src/bench/profile.ts";
import { readJson } from "../../src/io/text.ts";
import { prepareRun } from "../../src/train/prepare.ts";
import { writeTuning } from "../../src/train/tuning/cache.ts";
import { probeAdapter } from "../../src/train/workers.ts";
import { VERSION } from "../../src/version.ts";
import { storeWithText, TINY, train } from "../support/runs.ts";

test("the cache is keyed by the package's version", () => {
  expect(VERSION).toBe(packageJson.version);
});

test("a run reads the cache once, and keeps its kernels when it resumes after the cache has changed", async () => {
  const cache = { text: "not JSON", reads: 0 };
  const tuningCache = {
    read: async () => ++cache.reads && cache.text,
    write: async (text) => void Object.assign(cache, { text, reads: 0 }),
  };
  const store = storeWithText();
  const run = (out, steps) =>
    train({
      store,
      tuningCache,
      out,
      overrides: { "parallel.dp": 2, "optim.schedule": "constant", "trainer.steps": steps },
    });
  const weightsOf = (out) => store.read(`${out}/checkpoints/step-2/model.safetensors`);

  const pinned = { "rows: narrow": "tree-32" };
  const unusable = { "matmul: nt, small": "gone", "matmul: nn, small": "staged-64-f16", "no ladder": "naive" };
  await writeTuning(tuningCache, (await probeAdapter()).name, { ...pinned, ...unusable });
  await run("whole", 2);
  expect(cache.reads).toBe(1);
  expect((await readJson(store, "whole/checkpoints/step-2/manifest.json")).tuning.pinned).toEqual(pinned);

  await run("resumed", 1);
  await writeTuning(tuningCache, (await probeAdapter()).name, { "rows: narrow": "thread" });
  await run("resumed", 2);
  await run("retuned", 2);
  expect(await weightsOf("resumed")).toEqual(await weightsOf("whole"));
  expect(await weightsOf("retuned")).not.toEqual(await weightsOf("whole"));
});

test.each([true, false])("a profile accounts for every launch, with timestamps: %s", async (useTimestamps) => {
  const run = await prepareRun(storeWithText(), TINY, { "model.vocab": 4096 });
  const { clock, kernelMs, byKernel, byShape, byLayer, largestTensors } = await profileRun(run, {}, useTimestamps);
  expect(clock).toBe(useTimestamps ? "timestamps" : "waits");
  expect(kernelMs).toBeGreaterThan(0);
  expect(byKernel.find(({ name }) => name === "rms-norm").launches).toBe(2 * TINY.model.layers + 1);
  const projection = { operation: "matmul", flops: 2 * 64 * 4096 * 32 };
  expect(byShape.find(({ name }) => name === "nt 64x4096x32")).toMatchObject(projection);
  expect(byShape.map(({ name }) => name)).toContain("4x16x16, 4/2 heads of 8, causal");
  expect(byLayer.map(({ name }) => name)).toEqual(["the input", "layer 0", "layer 1", "the output", "the optimizer"]);
  expect(byLayer.reduce((sum, { ms }) => sum + ms, 0)).toBeCloseTo(kernelMs, 6);
  expect(largestTensors).toContainEqual({ name: "the logits of the output", bytes: 4 * 64 * 4096 });
});

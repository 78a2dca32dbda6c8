// The time model against its closed forms, on hardware whose figures are round.
import { expect, test } from "vitest";
import { MemoryStore, plan, recipes } from "../../src/index.ts";
import { collectiveMs } from "../../src/planner/collective-time.ts";
import { describedHardware } from "../../src/planner/hardware.ts";
import { shapeEfficiency } from "../../src/planner/kernel-time.ts";
import { findModelConfig, pretrainingOf } from "../../src/planner/model-config.ts";
import { range, sum } from "../../src/util/math.ts";
import { fixtures } from "../support/probe.ts";

/** A node's link sends 100 MB in a millisecond, and the network's 10. Their hops take 1 and 10 µs. */
const ROUND = describedHardware({
  ...{ from: "h100", nodeGbPerSecond: 100, networkGbPerSecond: 10, bandwidthShare: 1, multiprocessors: 100 },
  ...{ latencyMicroseconds: 0, nodeHopMicroseconds: 1, networkHopMicroseconds: 10 },
});

function timeOf(op, size, megabytes, { stride = 1, ...router } = {}) {
  const x = { shape: [megabytes * 250_000], dtype: "f32" };
  const group = { ranks: range(size).map((index) => index * stride), index: 0, size };
  return collectiveMs({ op, reduce: "sum", group, reads: [x], writes: [x] }, ROUND, router);
}

test("a ring takes its hops, and its bytes on the slowest link", () => {
  expect(timeOf("allGather", 8, 800)).toBeCloseTo(0.007 + 7, 9);
  expect(timeOf("allReduce", 8, 800)).toBeCloseTo(2 * (0.007 + 7), 9);
  // Eight ranks in a node have eight network links between them, and a lone rank has one.
  expect(timeOf("allGather", 16, 160)).toBeCloseTo(0.014 + 0.01 + 150 / 80, 9);
  expect(timeOf("allGather", 16, 160, { stride: 8 })).toBeCloseTo(0.15 + 15, 9);
});

test("a small all-reduce among many ranks takes the tree", () => {
  expect(timeOf("allReduce", 1024, 1, { stride: 8 })).toBeCloseTo(2 * 10 * 0.01 + 2 / (0.92 * 10), 9);
});

test("an all-to-all has only each rank's own network link, and sends a token to a node once", () => {
  expect(timeOf("allToAll", 16, 160)).toBeCloseTo(0.01 + 80 / 10, 9);
  // Of a token's two experts, at least one is on the other node three times in four.
  expect(timeOf("dispatch", 16, 160, { topK: 2 })).toBeCloseTo(0.01 + (80 * 0.75) / 10, 9);
  // With all four experts from one of two groups, it is there one time in two.
  expect(timeOf("dispatch", 16, 16, { topK: 4, expertGroups: 2, topGroups: 1 })).toBeCloseTo(0.01 + (4 * 0.5) / 10, 9);
});

test("a matmul loses to partial tiles, to a last wave that is nearly empty, and to small experts", () => {
  const efficiency = (sizes) => shapeEfficiency({ layout: "nt", m: 1280, n: 1280, k: 12_672, ...sizes }, 1, ROUND);
  expect(efficiency({})).toBeCloseTo(0.99, 9);
  expect(efficiency({ m: 1281 })).toBeCloseTo((0.99 * 1281) / 1280 / 2, 9);
  expect(efficiency({ m: 640, groups: 10 })).toBeCloseTo(0.99 / 2, 9);
});

test("traffic that hides is reported, and still costs a little", async () => {
  const { traffic, timeMs, hardware, stepMs, stepMsRange } = await plan(recipes["llama3-8b"].full);
  const { exposedMs, hiddenMs } = traffic.find(({ kind }) => kind === "parameters");
  expect(exposedMs / (exposedMs + hiddenMs)).toBeCloseTo(hardware.overlapCost, 2);
  expect(sum(traffic.map((kind) => kind.exposedMs))).toBeCloseTo(timeMs.communication, 9);
  expect([stepMsRange[0] < stepMs, stepMs < stepMsRange[1]]).toEqual([true, true]);
});

test("under an even load, a rank saves as much with expert parallelism as without", async () => {
  const savedAt = async (ep) => {
    const overrides = { "parallel.dp": 4, "parallel.ep": ep, "model.experts": 8 };
    const [{ memory, expectedMemory }] = (await plan(recipes["mini-mixtral"].recipe, { overrides })).stages;
    return [memory.saved, expectedMemory.saved];
  };
  const [[alone], [worst, expected]] = [await savedAt(1), await savedAt(4)];
  expect(expected / alone).toBeCloseTo(1, 2);
  expect(worst / alone).toBeGreaterThan(2);
});

test("an interleaved stage is expected to hold as many chunks' activations as Megatron's warm-up does", async () => {
  const overrides = { "model.layers": 16, "parallel.pp": 4, "parallel.virtualStages": 4, "data.globalBatch": 16 };
  const savedWith = async (more) =>
    (await plan(recipes["mini-llama"].recipe, { overrides: { ...overrides, "data.microBatch": 1, ...more } }))
      .stages[1];
  // GPipe holds all 4 · 16 of them. The second stage warms up with 2 · 2 + 3 · 4, and then takes one more.
  const [{ expectedMemory }, gpipe] = [await savedWith({}), await savedWith({ "parallel.schedule": "gpipe" })];
  expect(expectedMemory.saved / gpipe.memory.saved).toBe(17 / 64);
});

test("a plan says when it rests on the experts' fixed cost, or on a rate for fp8 that the hardware lacks", async () => {
  const assumed = async (name, hardware) =>
    (await plan(recipes[name].recipe, { hardware, overrides: { "trainer.precision": "fp8" } })).assumptions.join();
  expect(await assumed("mini-mixtral", "a100")).toMatch(/no tflopsFp8.*540 µs/);
  expect(await assumed("mini-llama", "h100")).not.toMatch(/tflopsFp8|experts/);
});

test.each([
  ['{"architectures": ["LlamaForCausalLM"], "model_type"', /^mine.json, line 1: not valid JSON/],
  ['{"architectures": ["LlamaForCausalLM"]}', /^mine.json: "model_type" is missing/],
  ['{"model_type": "phi3"}', /^mine.json: The model type "phi3"/],
  ['\ufeff{\r\n"model_type": "llama"}', /^mine.json: "num_hidden_layers" is missing/],
])("the config %j is refused as a config, under its own name", async (text, message) => {
  const store = new MemoryStore({ "mine.json": text });
  await expect(pretrainingOf(store, await findModelConfig(store, "mine.json"))).rejects.toThrow(message);
});

test.each(["deepseek-v3", "gpt2", "bert", "t5", "qwen-vl"])(
  "%s plans from a config alone, under any name",
  async (name) => {
    const config = JSON.parse(new TextDecoder().decode(await fixtures.read(`${name}/config.json`)));
    const store = new MemoryStore({ "mine.json": JSON.stringify({ ...config, quantization_config: { bits: 8 } }) });
    const alone = await plan(await pretrainingOf(store, await findModelConfig(store, "mine.json")));
    const inFolder = await plan(await pretrainingOf(fixtures, await findModelConfig(fixtures, name)));
    expect([alone.parameters, alone.fits]).toEqual([inFolder.parameters, true]);
  },
);

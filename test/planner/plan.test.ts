import { expect, test } from "vitest";
import { MemoryPlan } from "../../src/graph/memory.ts";
import { plan, recipes } from "../../src/index.ts";
import { scheduleOf, slotsOf } from "../../src/parallel/schedule.ts";
import { planRecipe } from "../../src/planner/plan.ts";
import { simulatePipeline } from "../../src/planner/timing.ts";
import { trafficOf } from "../../src/planner/traffic.ts";
import { countMicroBatches } from "../../src/train/micro-batches.ts";
import { buildRankParts } from "../../src/train/rank-parts.ts";
import { traceStep } from "../../src/train/step.ts";
import { range, sum } from "../../src/util/math.ts";
import { layout } from "../support/sharded.ts";

const MINI = recipes["mini-llama"].recipe;

/** One rank's memory and traffic, with every layer traced. */
function tracedInFull(recipe, rank) {
  const parts = buildRankParts(recipe, rank, { adapterClass: "gpu" });
  const [{ passes, reduce, update }, microBatches] = [traceStep(parts), countMicroBatches(recipe)];
  const schedule = scheduleOf(recipe.parallel, parts.mesh.along("pp").index, microBatches);
  const memory = new MemoryPlan();
  for (const [index, { number }] of parts.chunks.entries()) memory.place(passes[index], slotsOf(schedule, number));
  for (const program of [reduce, update]) memory.place([program], 1);
  const sent = (program, times) =>
    program
      .filter(({ kind }) => kind === "collective")
      .map((one) => trafficOf(one).bytes * (one.isForLastMicroBatch ? 1 : times));
  const bytesSent = Math.round(sum([...sent(passes.flat(2), microBatches), ...sent([...reduce, ...update], 1)]));
  return { memory: memory.bytes, bytesSent };
}

test.each([
  [4, 1, 8, "gpipe"],
  [4, 1, 8, "1f1b"],
  [3, 1, 2, "1f1b"],
  [4, 2, 8, "1f1b"],
  [8, 3, 32, "1f1b"],
])(
  "%i equal stages of %i chunk(s) with %i micro-batches under %s have the closed form's bubble",
  (pp, virtualStages, m, schedule) => {
    const schedules = range(pp).map((stage) => scheduleOf({ pp, virtualStages, schedule }, stage, m));
    const { ends } = simulatePipeline(schedules, ({ pass }) => ({ busy: pass === "forward" ? 1 : 2, delay: 0 }));
    expect(Math.max(...ends) / (3 * m * virtualStages) - 1).toBeCloseTo((pp - 1) / (virtualStages * m), 12);
  },
);

test("a dense model needs six FLOPs for each weight and token, and attention's, whatever its layout", async () => {
  const [L, h, f, V, s, B] = [16, 64, 128, 256, 64, 8];
  const expected = 6 * B * s * (L * (3 * h * h + 3 * h * f) + V * h) + 6 * L * B * s * s * h;
  for (const words of ["", "tp=2 sp pp=2 recompute", "cp=2 dp=2 shard=full", "pp=2 schedule=dualpipe-v overlap"]) {
    const { modelFlopsPerStep, flopsPerStep } = await plan(MINI, { overrides: layout(`${words} layers=${L}`) });
    expect(modelFlopsPerStep).toBe(expected);
    expect(flopsPerStep / expected).toBeGreaterThan(words.includes("recompute") ? 1.25 : 1);
  }
});

test("experts' buffers for the worst case are not counted as work", async () => {
  const flops = async (words) =>
    (await plan(recipes["mini-mixtral"].recipe, { overrides: layout(words) })).modelFlopsPerStep;
  for (const words of ["dp=4 ep=4", "dp=4 ep=4 schedule=zero-bubble"]) expect(await flops(words)).toBe(await flops(""));
});

test.each([
  ["mini-llama", ""],
  ["mini-mixtral", ""],
  ["mini-llama", "pp=2 schedule=zero-bubble recompute"],
  ["mini-llama", "dp=2 shard=full overlap pp=2 schedule=zero-bubble"],
  ["mini-mixtral", "dp=2 shard=gradients overlap pp=2 schedule=dualpipe-v"],
  ["mini-t5", "dp=8 shard=full overlap recompute"],
  ["mini-dit-llama", "dp=2 shard=optimizer overlap tp=2 sp"],
])("a few layers of a deep %s stand for all of them, with '%s'", async (name, words) => {
  const overrides = { ...layout(`layers=20 ${words}`), "data.globalBatch": 8, "data.microBatch": 1 };
  const { recipe, stages, workers } = await plan(recipes[name].recipe, { overrides });
  for (const planned of stages) {
    const { memory, bytesSent } = tracedInFull(recipe, (planned.stage * workers) / stages.length);
    expect(Math.abs(planned.memory.saved / memory.saved - 1)).toBeLessThanOrEqual(words ? 0.001 : 0);
    expect(Math.abs(planned.memory.total / memory.total - 1)).toBeLessThan(0.002);
    expect(planned.bytesSent).toBe(bytesSent);
  }
});

test("ZeRO-1 sends as much from each rank with overlap as without", async () => {
  const sent = async (words) => {
    const overrides = { ...layout(`dp=3 shard=optimizer ${words}`), "data.globalBatch": 6 };
    const { recipe } = await plan(MINI, { overrides });
    return range(3).map((rank) => tracedInFull(recipe, rank).bytesSent);
  };
  expect(await sent("overlap")).toEqual(await sent(""));
});

test("parallel.overlap hides a part of the traffic that it starts early, and none of the rest", async () => {
  const sizes = { "model.layers": 16, "model.hidden": 1024, "model.ffn": 8192, "data.seqLength": 4096 };
  const hardware = { from: "h100", overlapCost: 0 };
  const exposed = async (words, overlap) =>
    (await plan(MINI, { overrides: { ...layout(words), ...sizes }, overlap, hardware })).timeMs.communication;
  const exposedShare = async (words) => (await exposed(`${words} overlap`)) / (await exposed(words, []));
  expect(await exposedShare("dp=2 shard=full")).toBeLessThan(0.25);
  // Of tensor parallelism's four all-reduces in a layer, the two in the forward pass have no work beside them.
  expect(await exposedShare("tp=2")).toSatisfy((share) => share > 0.45 && share < 0.9);
  // ZeRO-1's all-gather is as large as its reduce-scatter, and follows the update.
  expect(await exposedShare("dp=2 shard=optimizer")).toSatisfy((share) => share > 0.4 && share < 0.6);
});

test("ranks on the shared transport take the sum of their work, and never wait for the adapter", async () => {
  const timeOf = async (words, waitMs) => {
    const { recipe, hardware } = await plan(MINI, { overrides: { ...layout(words), "data.microBatch": 2 } });
    const local = { tuning: { adapterClass: "gpu" }, waitMs, fill: 0.5, maxBindingBytes: 2 ** 30 };
    return planRecipe(recipe, { ...hardware, local }).stepMs;
  };
  const shared = await timeOf("pp=2 transport=shared", 10);
  expect(shared).toBe(await timeOf("pp=2 transport=shared", 0));
  expect(shared / (await timeOf("", 0))).toSatisfy((ratio) => ratio > 1 && ratio < 1.2);
});

test("each overlap shortens the step, and days follow from it", async () => {
  const { full } = recipes["dit-llama-30b-stage3-pp"];
  const stepWith = (overlap) => plan(full, { overlap, tokens: 1e12 });
  const { stepMs, days, recipe } = await stepWith([]);
  expect(days).toBeCloseTo((1e12 / (recipe.data.globalBatch * recipe.data.seqLength)) * (stepMs / 86_400_000), 6);
  for (const kind of ["gradients", "parameters", "pipeline", "tensor", "context"]) {
    expect((await stepWith([kind])).stepMs, kind).toBeLessThan(stepMs);
  }
});

test.each([
  [{ hardware: "h1000" }, 'Did you mean "h100"?'],
  [{ hardware: { from: "a100", memoryGB: 40 } }, 'Did you mean "memoryGb"?'],
  [{ hardware: { memoryGb: 24 } }, "tflops is missing"],
  [{ overlap: ["everything"] }, "one of gradients"],
  [{ tokens: -1 }, "a number above 0"],
])("%o is refused", async (options, message) => {
  await expect(plan(MINI, options)).rejects.toThrow(message);
});

test.each([0.5, 3])(
  "ranks that share an adapter never pass its peak, with attention at %f of matmul's rate",
  async (attentionShare) => {
    const { recipe, hardware } = await plan(MINI, { overrides: { "parallel.dp": 2 } });
    // Arithmetic is all that takes time here, and two ranks together go twice as fast as one.
    const local = { tuning: { adapterClass: "gpu" }, waitMs: 0, fill: 0.5, maxBindingBytes: 2 ** 30 };
    const adapter = { ...hardware, tflops: 1e-4, tflopsF32: undefined, matmulShare: 1, attentionShare, local };
    expect(planRecipe(recipe, adapter).utilisation).toSatisfy((share) => share > 0.25 && share <= 1);
  },
);

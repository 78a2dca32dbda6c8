import { expect, test } from "vitest";
import { Gpu } from "../../src/gpu/gpu.ts";
import { MemoryPlan } from "../../src/graph/memory.ts";
import { state } from "../../src/graph/tensor.ts";
import { converted, output, trace } from "../../src/graph/trace.ts";
import { Workspace } from "../../src/graph/workspace.ts";
import { recipes, TrainedModel } from "../../src/index.ts";
import { openSafetensors } from "../../src/io/tensors/safetensors.ts";
import { fromBf16, fromE4m3, toBf16, toE4m3 } from "../../src/kernels/storage/host.ts";
import { buildRankParts } from "../../src/train/rank-parts.ts";
import { flatten } from "../../src/train/recipe/merge.ts";
import { resolveRecipe } from "../../src/train/recipe/recipe.ts";
import { traceStep } from "../../src/train/step.ts";
import { worstGradientError } from "../support/numbers.ts";
import { fixtures, withProbe } from "../support/probe.ts";
import { expectLearnsAndResumes } from "../support/resuming.ts";
import { reuseWorkers } from "../support/reuse-workers.ts";
import { storeWithText, TINY, train } from "../support/runs.ts";
import { layout } from "../support/sharded.ts";

reuseWorkers();

const bitsOf = (values) => new Uint32Array(values.buffer, values.byteOffset, values.length);

test.each(["bf16", "e4m3", "e5m2"])("storing as %s rounds as PyTorch does, bit for bit", async (type) => {
  const file = await openSafetensors(fixtures, "rounding/expected.safetensors");
  const [values, expected] = [await file.read(`${type}.values`), bitsOf(await file.read(`${type}.rounded`))];
  const gpu = await Gpu.open();
  const io = { inputs: {}, outputs: {} };
  const program = trace({ adapterClass: "gpu" }, () =>
    output({
      y: converted(
        state("x", [values.length], "f32", () => values),
        type,
      ),
    }),
  );
  await new Workspace(gpu)
    .load([program])[0](io)
    .finally(() => gpu.close());
  const differing = (bits) => [...values].filter((_, index) => bits[index] !== expected[index]).slice(0, 5);
  expect(differing(new Uint32Array(io.outputs.y))).toEqual([]);
  if (type === "bf16") expect(differing(bitsOf(fromBf16(toBf16(values).buffer)))).toEqual([]);
  if (type === "e4m3") expect(differing(bitsOf(fromE4m3(toE4m3(values, 1).buffer, 1)))).toEqual([]);
});

test("bf16 cuts saved activations by over 40%, and fp8 stores the large matmuls' operands in a byte each", () => {
  const traced = (precision) => {
    const recipe = resolveRecipe(recipes["llama-shakespeare"].recipe, {
      "data.path": "x",
      "trainer.precision": precision,
    });
    const programs = traceStep(buildRankParts(recipe, 0, { adapterClass: "gpu" }));
    const [passes, plan] = [programs.passes[0], new MemoryPlan()];
    plan.place(passes, 1);
    const matmuls = passes
      .flat()
      .filter(({ kernel, label }) => kernel?.name.startsWith("matmul") && label.startsWith("layer"));
    const operands = matmuls.map(
      ({ kernel, operands: [a, b] }) => `${kernel.name.slice(7, 9)} ${a.source.dtype} ${b.source.dtype}`,
    );
    return { bytes: plan.bytes.saved + plan.bytes.scratch, operands: [...new Set(operands)].sort() };
  };
  const [f32, bf16, fp8] = ["f32", "bf16", "fp8"].map(traced);
  if (process.env.SHARDLAB_DEBUG) console.log({ f32, bf16, fp8 });
  expect(bf16.bytes / f32.bytes).toBeLessThan(0.6);
  expect(bf16.operands).toEqual(["nn bf16 bf16", "nt bf16 bf16", "tn bf16 bf16"]);
  expect(fp8.operands).toEqual(["nn e5m2 e4m3", "nt e4m3 e4m3", "tn e5m2 e4m3"]);
});

test.each(Object.keys(recipes).filter((name) => name.startsWith("mini-")))("%s traces in every precision", (name) => {
  const cuts = layout(name === "mini-t5" ? "tp=2 sp" : "tp=2 sp cp=2"); // T5 refuses cp.
  const [f32, bf16, fp8] = ["f32", "bf16", "fp8"].map((precision) => {
    const recipe = resolveRecipe(recipes[name].recipe, { "trainer.precision": precision, ...cuts });
    const programs = traceStep(buildRankParts(recipe, 0, { adapterClass: "gpu" }));
    const plan = new MemoryPlan();
    plan.place(programs.passes[0], 1);
    return plan.bytes.saved;
  });
  expect(Math.max(bf16, fp8)).toBeLessThan(0.85 * f32);
});

const LLAMA = { ...flatten(TINY), "model.type": "llama" };

/** The gradient of a second step, when fp8 has its scales. The first has a rate of zero. */
function measure(model, precision, words = "") {
  const probe = async ({ cluster, batch, read }) => {
    await cluster.steps((rank) => rank.train([{ batch, lr: 0 }]));
    const [{ bytesSent }] = await cluster.steps((rank) => rank.gradients(batch));
    return { bytesSent, gradients: await read("gradients") };
  };
  return withProbe({ ...model, ...layout(words), "trainer.precision": precision }, probe, { store: storeWithText() });
}

// bf16 keeps 8 bits and E5M2 keeps 3, so these are a few roundings each. A wrong scale or type would give 1 or more.
test.each([
  ["bf16", "tp=2", 0.03],
  ["fp8", "tp=2 sp pp=2 recompute", 0.25],
])("%s under %s gives f32's gradients to its rounding", async (precision, words, tolerance) => {
  const [exact, narrow] = [await measure(LLAMA, "f32", "tp=2"), await measure(LLAMA, precision, words)];
  const error = worstGradientError(narrow.gradients, exact.gradients);
  if (process.env.SHARDLAB_DEBUG) console.log(precision, error, narrow.bytesSent / exact.bytesSent);
  expect(error).toBeGreaterThan(1e-3);
  expect(error).toBeLessThan(tolerance);
  if (precision === "bf16") expect(narrow.bytesSent / exact.bytesSent).toBeLessThan(0.6);
});

test("an fp8 mixture learns, keeps f32 masters, and resumes to the same bits with its optimizer sharded", async () => {
  const store = storeWithText();
  const overrides = {
    ...layout("dp=2 ep=2 shard=optimizer"),
    "trainer.precision": "fp8",
    "trainer.checkpointEvery": 4,
  };
  const steps = await expectLearnsAndResumes(store, overrides);

  const weights = await (await openSafetensors(store, "whole/checkpoints/step-8/model.safetensors")).read(
    "lm_head.weight",
  );
  expect(bitsOf(weights).some((bits) => bits & 0xffff)).toBe(true);
  expect((await (await TrainedModel.open(store, "whole")).evaluate()).loss).toBeCloseTo(steps[7].valLoss, 2);
  await expect(train({ store, overrides: { "trainer.steps": 9 }, out: "whole" })).rejects.toThrow("precision was fp8");
});

import { expect, test } from "vitest";
import { bytesOf } from "../../src/graph/tensor.ts";
import { recipes, TrainedModel } from "../../src/index.ts";
import { buildRankParts } from "../../src/train/rank-parts.ts";
import { resolveRecipe } from "../../src/train/recipe/recipe.ts";
import { traceStep } from "../../src/train/step.ts";
import { sum } from "../../src/util/math.ts";
import { ALL_FP8 } from "../support/fp8.ts";
import { expectLearnsAndResumes } from "../support/resuming.ts";
import { reuseWorkers } from "../support/reuse-workers.ts";
import { storeWithText, TINY, train } from "../support/runs.ts";
import { layout } from "../support/sharded.ts";

reuseWorkers();

const SHAKESPEARE = recipes["llama-shakespeare"].recipe;
/** Its layers' matrices: Q, K, V and the output, and the feed-forward block's three. */
const MATRIX_WEIGHTS = 4 * (4 * 128 * 128 + 3 * 128 * 336);

/** The bytes that a rank puts into a micro-batch's and an update's collectives of one purpose. */
function sent(purpose, overrides) {
  const recipe = resolveRecipe(SHAKESPEARE, { "data.path": "x", ...overrides });
  const { passes, update } = traceStep(buildRankParts(recipe, 0, { adapterClass: "gpu" }));
  const collectives = [...passes.flat(2), ...update].filter((one) => one.purpose === purpose);
  return sum(collectives.flatMap(({ reads }) => reads.map(bytesOf)));
}

test.each([
  ["shard=optimizer", 0, 1],
  ["shard=gradients", 0, 1],
  ["shard=full", 0, 2],
  ["shard=full", 4, 2],
])("under %s with lora.rank=%i, a gathered matrix takes one byte a weight and not two", (words, rank, gathers) => {
  const common = { ...layout(`dp=2 ${words}`), "lora.rank": rank };
  const [bf16, fp8] = [{ "trainer.precision": "bf16" }, ALL_FP8].map((own) =>
    sent("parameters", { ...common, ...own }),
  );
  expect(bf16 - fp8).toBe((gathers * MATRIX_WEIGHTS) / 2);
});

test("the ring sends keys and values in a byte each, and their gradients in bf16", () => {
  const [bf16, fp8] = [{ "trainer.precision": "bf16" }, ALL_FP8].map((own) =>
    sent("context", { ...layout("cp=2"), ...own }),
  );
  // In each layer, a block of 12 half sequences makes one hop in each pass.
  expect(bf16 - fp8).toBe(4 * 2 * (12 * 32 * 2 * 128));
});

test.each(["mini-deepseek", "mini-ec-dit", "mini-bert", "mini-qwen-vl"])(
  "%s attends in fp8, but not in a vision tower",
  (name) => {
    const images = name === "mini-qwen-vl" ? { "data.patches": 16 } : {};
    const recipe = resolveRecipe(recipes[name].recipe, { ...ALL_FP8, ...images, ...layout("tp=2 sp cp=2 shard=full") });
    const [forward] = traceStep(buildRankParts(recipe, 0, { adapterClass: "gpu" })).passes[0];
    const attentions = forward.filter(({ kernel }) => kernel?.costClass === "attention");
    const types = attentions.map(({ operands: [q, kv] }) => `${q.source.dtype} ${kv.source.dtype}`);
    expect([...new Set(types)]).toEqual([...(name === "mini-qwen-vl" ? ["bf16 bf16"] : []), "e4m3 e4m3"]);
  },
);

test("the two fields need fp8, go when a recipe's precision is changed, and are left out when false", () => {
  const trainerOf = (base, overrides) => resolveRecipe(base, overrides).trainer;
  const { full, recipe: scaled } = recipes["llama2-70b-lora"];
  for (const name of ["fp8ParamGather", "fp8Attention"]) {
    const key = `trainer.${name}`;
    expect(trainerOf(full, {})[name]).toBe(true);
    expect(trainerOf(scaled, {})).not.toHaveProperty(name);
    expect(trainerOf(full, { [key]: "false" })).not.toHaveProperty(name);
    expect(trainerOf(full, { "trainer.precision": "bf16" })).not.toHaveProperty(name);
    expect(() => trainerOf(TINY, { [key]: true })).toThrow(`${key} needs trainer.precision=fp8`);
    expect(() => trainerOf(full, { [key]: true, "trainer.precision": "bf16" })).toThrow("needs trainer.precision");
  }
  expect(() => trainerOf(TINY, { ...ALL_FP8, "model.attention": "unfused" })).toThrow("needs model.attention=flash");
  const t5 = resolveRecipe(recipes["mini-t5"].recipe, ALL_FP8);
  expect(() => traceStep(buildRankParts(t5, 0, { adapterClass: "gpu" }))).toThrow("cannot add a position bias");
});

// The resumed run's weights are cast by the host, and the unbroken run's by the ranks that own their shards.
test("a mixture with its weights in fp8 learns, and resumes to the same bits", async () => {
  const store = storeWithText();
  const overrides = {
    ...layout("dp=2 ep=2 shard=optimizer transport=shared"),
    ...ALL_FP8,
    "trainer.checkpointEvery": 4,
  };
  const steps = await expectLearnsAndResumes(store, overrides);

  expect((await (await TrainedModel.open(store, "whole")).evaluate()).loss).toBeCloseTo(steps[7].valLoss, 4);
  const without = { ...overrides, "trainer.fp8ParamGather": false, "trainer.steps": 9 };
  await expect(train({ store, overrides: without, out: "whole" })).rejects.toThrow("fp8ParamGather was true");
});

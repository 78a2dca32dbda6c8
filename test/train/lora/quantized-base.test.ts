import { expect, test } from "vitest";
import { bytesOf } from "../../../src/graph/tensor.ts";
import { MemoryStore, plan, recipes, TrainedModel, Trainer } from "../../../src/index.ts";
import { readJson } from "../../../src/io/text/text.ts";
import { prepareRun } from "../../../src/train/prepare.ts";
import { buildRankParts } from "../../../src/train/rank-parts.ts";
import { resolveRecipe } from "../../../src/train/recipe/recipe.ts";
import { reuseWorkers } from "../../support/reuse-workers.ts";
import { storeWithText, TINY, train } from "../../support/runs.ts";
import { filesIn } from "../checkpoint/files.ts";

reuseWorkers();

const QLORA = { "model.from": "base", "lora.rank": 4, "lora.targets": "all-linear", "lora.base": "nf4" };

const trained = storeWithText();
await train({ store: trained, out: "base", overrides: { "trainer.steps": 2 } });
const store = new MemoryStore(await filesIn(trained));
const steps = await train({ store, overrides: QLORA, out: "nf4" });

const partsOf = (recipe, overrides) => buildRankParts(resolveRecipe(recipe, overrides), 0, { adapterClass: "gpu" });

test("a run on an nf4 base learns, and its merged export computes and writes what it does", async () => {
  const model = await TrainedModel.open(store, "nf4");
  expect((await model.evaluate()).loss).toBeCloseTo(steps[7].valLoss, 5);

  // The export runs on the plain f32 kernels.
  await model.export("hf");
  const merged = await TrainedModel.open(store, "hf");
  const onText = { "data.path": "text.txt", "data.seqLength": 16, "data.globalBatch": 4 };
  const { loss } = await model.evaluate(onText);
  expect((await merged.evaluate(onText)).loss).toBeCloseTo(loss, 5);
  expect(loss).toBeLessThan((await (await TrainedModel.open(store, "base")).evaluate(onText)).loss - 0.05);
  const greedy = { tokens: 6, temperature: 0 };
  expect(await model.generate("It is", greedy)).toBe(await merged.generate("It is", greedy));
});

test("plan counts the bytes that the run holds", async () => {
  const { recipe } = await prepareRun(store, TINY, QLORA);
  const [planned, plain] = await Promise.all(
    ["nf4", "same"].map((base) => plan(recipe, { store, overrides: { "lora.base": base }, hardware: "adapter" })),
  );
  expect(planned.peakBytes / steps[0].peakBytes).toBeCloseTo(1, 2);
  expect(planned.peakBytes).toBeLessThan(plain.peakBytes);
});

test("embeddings, the head, routers and adapters are not quantized", () => {
  const overrides = { "lora.rank": 2, "lora.targets": "all-linear,lm_head", "lora.base": "int8" };
  const { pieces } = partsOf(recipes["mini-mixtral"].recipe, overrides).dataParallel.weights;
  const modules = pieces.filter(({ quantized }) => quantized).map(({ spec }) => spec.name.split(".").at(-2));
  expect([...new Set(modules)].sort()).toEqual(["k_proj", "o_proj", "q_proj", "v_proj", "w1", "w2", "w3"]);
});

test.each([
  ["int8", 8.5],
  ["nf4", 4.5],
])("SmolLM2's matrices take in %s %d bits a weight", (base, bits) => {
  const model = { type: "llama", layers: 30, hidden: 576, heads: 9, kvHeads: 3, ffn: 1536 };
  const { buckets } = partsOf({ model, lora: { rank: 16, base } }, {}).dataParallel.weights;
  const bytes = buckets.filter(({ treatment }) => treatment.quantized).map((one) => bytesOf(one.state("weights")));
  expect(8 * bytes.reduce((a, b) => a + b)).toBe(bits * 30 * 576 * (2 * 576 + 2 * 192 + 3 * 1536));
});

test("a recipe names the base's format only if it is quantized, and a run from it inherits that", async () => {
  expect((await readJson(store, "nf4/recipe.json")).lora.base).toBe("nf4");
  expect(resolveRecipe(TINY, { "lora.base": "same" })).toStrictEqual(resolveRecipe(TINY));
  const from = async (overrides) => (await prepareRun(store, TINY, { "model.from": "nf4", ...overrides })).recipe.lora;
  expect((await from({})).base).toBe("nf4");
  expect(await from({ "lora.base": "same" })).not.toHaveProperty("base");
  expect(await from({ "lora.rank": 0 })).not.toHaveProperty("base");
});

test.each([
  [{ "lora.base": "int4" }, "must be one of same, int8, nf4"],
  [{ "lora.rank": 0 }, "Set lora.rank too"],
  [{ "trainer.precision": "fp8" }, "Set trainer.precision=bf16"],
  [{ "parallel.tp": 2, "model.from": undefined, "model.ffn": 22 }, "cuts the 22 of model.layers.0"],
  [{ "model.from": "nf4", "lora.rank": 8 }, "nf4 again would undo much of what it learned"],
  [{ "lora.base": "int8" }, "lora.base was nf4 and is now int8", "nf4"],
])("%o is refused", async (overrides, message, out = undefined) => {
  await expect(Trainer.open(TINY, { store, out, overrides: { ...QLORA, ...overrides } })).rejects.toThrow(message);
});

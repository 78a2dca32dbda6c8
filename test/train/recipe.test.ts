import { describe, expect, test } from "vitest";
import { MemoryStore, recipes } from "../../src/index.ts";
import { drawToken } from "../../src/train/generate.ts";
import { prepareRun } from "../../src/train/prepare.ts";
import { resolveRecipe } from "../../src/train/recipe.ts";
import { learningRate } from "../../src/train/schedule.ts";
import { openSource } from "../../src/train/source.ts";
import { weightSpecs } from "../../src/train/stages.ts";
import { sizeOf } from "../../src/train/whole-tensors.ts";
import { fixtures } from "../support/probe.ts";
import { storeWithText, TINY } from "../support/runs.ts";

const mini = recipes["mini-mixtral"].recipe;

describe("recipes", () => {
  test.each([
    [{ "optim.lrr": 1 }, '"optim.lrr" is not a recipe field. Did you mean "optim.lr"?'],
    [{ steps: 1 }, 'Did you mean "trainer.steps"?'],
    [{ "trainer.steps": "many" }, 'trainer.steps is "many", but must be a whole number'],
    [{ "trainer.steps": "" }, "must be a whole number"],
    [{ "optim.beta2": 1 }, "optim.beta2 is 1"],
    [{ "model.type": "lama" }, 'Did you mean "llama"?'],
    [{ "model.type": "llama", "model.experts": 2 }, "model.experts does not apply to model.type=llama"],
    [{ "model.hidden": 72 }, "72 / 4, is 18, but must be a multiple of 4"],
    [{ "model.kvHeads": 3 }, "model.kvHeads (3) must divide model.heads (4)"],
    [{ "model.topK": 5 }, "cannot exceed model.experts"],
    [{ "data.microBatch": 3 }, "must divide data.globalBatch"],
  ])("%o is refused", (overrides, message) => {
    expect(() => resolveRecipe(mini, overrides)).toThrow(message);
  });

  test("a resolved recipe resolves to itself, and its micro-batch gives way to a new global batch", () => {
    const resolved = resolveRecipe(mini, { "optim.lr": "3e-4", "data.shuffle": "false" });
    expect(resolved).toMatchObject({
      optim: { lr: 3e-4 },
      data: { shuffle: false, microBatch: 8 },
      model: { headDim: 16 },
    });
    expect(resolveRecipe(JSON.parse(JSON.stringify(resolved)))).toEqual(resolved);
    expect(resolveRecipe(resolved, { "data.globalBatch": 12 }).data.microBatch).toBe(12);
  });

  test("llama-shakespeare has nanoGPT's budget", () => {
    const { model } = resolveRecipe(recipes["llama-shakespeare"].recipe, { "data.path": "input.txt" });
    const perLayer = 4 * 128 * 128 + 3 * 128 * 336 + 2 * 128;
    expect(weightSpecs(model).reduce((sum, spec) => sum + sizeOf(spec), 0)).toBe(4 * perLayer + 256 * 128 + 128);
  });

  test("epochs become steps", async () => {
    const { recipe, data } = await prepareRun(storeWithText(), TINY, { "trainer.epochs": 2 });
    expect(recipe.trainer.steps).toBe(Math.ceil((2 * data.train.size) / 4));
  });

  test("model.from replaces the architecture, and refuses to be overridden", async () => {
    const from = { "model.from": "llama", "data.path": "llama/rows.jsonl" };
    const { recipe } = await prepareRun(fixtures, mini, from);
    expect(recipe).toMatchObject({ model: { type: "llama", hidden: 40, headDim: 12 }, data: { tokenizer: "none" } });
    await expect(prepareRun(fixtures, mini, { ...from, "model.layers": "3" })).rejects.toThrow(
      "the model to load has 2",
    );
  });

  test.each([
    [{ rope_scaling: { type: "linear", factor: 2 }, rope_parameters: undefined }, '"rope_type" is "linear"'],
    [{ attention_bias: true }, '"attention_bias" is true'],
    [{ model_type: "gpt2" }, 'The model type "gpt2"'],
    [{ num_hidden_layers: 3 }, "lacks the tensor model.layers.2"],
    [{ intermediate_size: 56 }, "as [54, 40], but the config makes it [56, 40]"],
  ])("a config.json with %o is refused", async (changes, message) => {
    const config = JSON.parse(new TextDecoder().decode(await fixtures.read("llama/config.json")));
    const store = new MemoryStore({
      "m/config.json": JSON.stringify({ ...config, ...changes }),
      "m/model.safetensors": await fixtures.read("llama/model.safetensors"),
    });
    await expect(openSource(store, "m")).rejects.toThrow(message);
  });
});

test.each([
  [{ schedule: "constant", warmupSteps: 2 }, [1, 1, 1, 1, 1, 1]],
  [{ schedule: "warmup-hold", warmupSteps: 3 }, [0.25, 0.5, 0.75, 1, 1, 1]],
  [{ schedule: "cosine", warmupSteps: 3, minLr: 0.2 }, [0.25, 0.5, 0.75, 1, 0.8, 0.4]],
  [{ schedule: "cosine", warmupSteps: 2, constantSteps: 2, minLr: 0.2 }, [0, 0.5, 1, 0.6, 0.2, 0.2]],
  [{ schedule: "cosine", warmupSteps: 500 }, [1 / 6, 2 / 6, 3 / 6, 4 / 6, 5 / 6, 1]],
])("the schedule %o", (optim, rates) => {
  const recipe = resolveRecipe({ optim: { lr: 1, ...optim }, trainer: { steps: 6 } });
  for (const [index, rate] of rates.entries()) expect(learningRate(recipe, index + 1)).toBeCloseTo(rate, 12);
});

test.each([
  [1, 1, [100, 600, 300]],
  [1, 0.8, [0, 667, 333]],
  [0.5, 1, [22, 783, 195]],
  [0, 1, [0, 1000, 0]],
])("temperature %f and top-p %f draw tokens in proportion", (temperature, topP, expected) => {
  const counts = [0, 0, 0];
  const logits = Float32Array.from([0.1, 0.6, 0.3], Math.log);
  for (let draw = 0; draw < 1000; draw++) counts[drawToken(logits, temperature, topP, (draw + 0.5) / 1000)]++;
  expect(counts).toEqual(expected);
});

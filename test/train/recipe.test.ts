import { describe, expect, test } from "vitest";
import { architectureOf } from "../../src/families.ts";
import { MemoryStore, recipes } from "../../src/index.ts";
import { writeSafetensors } from "../../src/io/tensors/safetensors.ts";
import { readJson } from "../../src/io/text/text.ts";
import { learningRate } from "../../src/optim/schedule.ts";
import { largerRecipeAdvice } from "../../src/recipes/shakespeare.ts";
import { weightSpecs } from "../../src/train/blocks.ts";
import { openSource } from "../../src/train/checkpoint/source.ts";
import { sizeOf } from "../../src/train/checkpoint/whole-tensors.ts";
import { prepareRun } from "../../src/train/prepare.ts";
import { resolveRecipe } from "../../src/train/recipe/recipe.ts";
import { fixtures } from "../support/probe.ts";
import { storeWithText, TINY } from "../support/runs.ts";

const mini = recipes["mini-mixtral"].recipe;

describe("recipes", () => {
  test.each([
    [{ "optim.lrr": 1 }, '"optim.lrr" is not a recipe field. Did you mean "optim.lr"?'],
    [{ steps: 1 }, 'Did you mean "trainer.steps"?'],
    [{ "trainer.steps": "many" }, 'trainer.steps is "many", but must be a whole number'],
    [{ "trainer.tune": "always" }, 'trainer.tune is "always", but must be auto, true or false'],
    [{ "trainer.steps": "" }, "must be a whole number"],
    [{ "optim.beta2": 1 }, "optim.beta2 is 1"],
    [{ "model.type": "lama" }, 'Did you mean "llama"?'],
    [{ "model.type": "llama", "model.experts": 2 }, "model.experts does not apply to model.type=llama"],
    [{ "model.hidden": 72 }, "72 / 4, is 18, but must be a multiple of 4"],
    [{ "model.kvHeads": 3 }, "model.kvHeads (3) must divide model.heads (4)"],
    [{ "model.topK": 5 }, "cannot exceed model.experts"],
    [{ "model.ropeFactor": 2 }, "Set model.ropeScaling"],
    [{ "model.ropeScaling": "llama3", "model.ropeLowFreqFactor": 4 }, "must exceed model.ropeLowFreqFactor"],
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

  test("the speedrun keeps to its limits, and the GPU recipe to nanoGPT's budget, which only a GPU is told of", () => {
    const sizesOf = (name) => {
      const { model, data, trainer } = resolveRecipe(recipes[name].recipe, { "data.path": "input.txt" });
      const parameters = weightSpecs(model).reduce((sum, spec) => sum + sizeOf(spec), 0);
      return [Math.ceil(parameters / 1e4) / 100, trainer.steps * data.globalBatch * data.seqLength];
    };
    expect(sizesOf("shakespeare-speedrun")).toEqual([0.85, 153_600]);
    expect(sizesOf("llama-shakespeare-gpu")).toEqual([10.73, 5000 * 64 * 256]);
    expect(largerRecipeAdvice("shakespeare-speedrun", "gpu")).toContain("llama-shakespeare-gpu");
    expect(largerRecipeAdvice("shakespeare-speedrun", "software")).toBeUndefined();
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
});

describe("a Hugging Face folder", () => {
  const LLAMA3 = { factor: 8, low_freq_factor: 2, high_freq_factor: 5, original_max_position_embeddings: 16 };
  const [EMBEDDING, HEAD] = ["model.embed_tokens.weight", "lm_head.weight"];

  /** A fixture with changes to its config. `renamed` gives more tensors, by the names of those to copy, or removes one. */
  async function open(name: string, changes: object, renamed: Record<string, string | undefined> = {}) {
    const config = { ...(await readJson(fixtures, `${name}/config.json`)), ...changes };
    const store = new MemoryStore({ "m/config.json": JSON.stringify(config) });
    const { weights } = await openSource(fixtures, name);
    const own = Object.fromEntries([...weights.shapes.keys()].map((key) => [key, key]));
    const tensors = Object.entries({ ...own, ...renamed }).filter(([, from]) => from);
    const specs = tensors.map(([name, from]) => ({ name, shape: weights.shapes.get(from) }));
    async function* values() {
      for (const [, from] of tensors) yield await weights.read(from);
    }
    await writeSafetensors(store, "m/model.safetensors", specs, values());
    return openSource(store, "m");
  }

  test.each([
    ["llama", { rope_scaling: { type: "dynamic", factor: 2 } }, '"rope_type" is "dynamic"'],
    ["llama", { rope_parameters: { rope_type: "llama3", factor: 2 } }, '"low_freq_factor" is missing'],
    ["llama", { rope_parameters: { full_attention: { rope_theta: 5 } } }, "one set of settings"],
    ["llama", { rope_interleaved: true }, '"rope_interleaved" is true'],
    ["llama", { partial_rotary_factor: 0.5 }, '"partial_rotary_factor" is 0.5'],
    ["llama", { attention_bias: true }, '"attention_bias" is true'],
    ["llama", { hidden_act: "gelu" }, '"hidden_act" is "gelu"'],
    ["llama", { quantization_config: { bits: 4 } }, "quantized weights"],
    ["llama", { architectures: ["LlamaForSequenceClassification"] }, "only LlamaForCausalLM"],
    ["llama", { model_type: "falcon" }, 'The model type "falcon"'],
    ["qwen3", { attention_bias: true }, '"attention_bias" is true'],
    ["qwen3-moe", { mlp_only_layers: [1] }, '"mlp_only_layers" is [1]'],
    ["gemma3", { model_type: "gemma3" }, "also reads images"],
    ["gemma3", { final_logit_softcapping: 30 }, '"final_logit_softcapping" is 30'],
    ["gemma3", { layer_types: ["full_attention", "full_attention", "sliding_attention"] }, '"layer_types" is'],
    ["gpt2", { scale_attn_by_inverse_layer_idx: true }, '"scale_attn_by_inverse_layer_idx" is true'],
    ["deepseek-v3", { scoring_func: "softmax" }, '"scoring_func" is "softmax"'],
    ["llama", { num_hidden_layers: 3 }, "lacks the tensor model.layers.2"],
    ["llama", { intermediate_size: 56 }, "as [54, 40], but the config makes it [56, 40]"],
    ["qwen2", { layer_types: ["full_attention", "sliding_attention"] }, '"layer_types" gives the layers'],
    [
      "qwen2",
      { layer_types: undefined, use_sliding_window: true, sliding_window: 4, max_window_layers: 1 },
      "one window",
    ],
  ])("of %s with %j is refused", async (name, changes, message) => {
    await expect(open(name, changes)).rejects.toThrow(message);
  });

  test.each([
    [
      "llama",
      { rope_parameters: undefined, rope_theta: 7, rope_scaling: { rope_type: "llama3", ...LLAMA3 } },
      { ropeScaling: "llama3", ropeTheta: 7, ropeFactor: 8, ropeHighFreqFactor: 5, ropeOriginalContext: 16 },
    ],
    ["llama", { rope_scaling: { type: "linear", factor: 2 } }, { ropeScaling: "linear", ropeFactor: 2 }],
    ["llama", { is_llama_config: true, rope_interleaved: false, "transformers.js_config": {} }, { type: "llama" }],
    ["qwen2", { layer_types: undefined, sliding_window: 4, max_window_layers: 1 }, { qkvBias: true, slidingWindow: 0 }],
    ["mistral", { sliding_window: null }, { type: "llama", slidingWindow: 0 }],
    ["mistral", { sliding_window: undefined }, { slidingWindow: 4096 }],
    [
      "gemma3",
      {
        rope_parameters: undefined,
        layer_types: undefined,
        sliding_window_pattern: 2,
        rope_theta: 7,
        rope_local_base_freq: 5,
      },
      { globalEvery: 2, ropeTheta: 7, localRopeTheta: 5 },
    ],
    [
      "deepseek-v3",
      {
        rope_parameters: undefined,
        rope_scaling: { type: "yarn", factor: 40, mscale: 1, mscale_all_dim: 1 },
        ep_size: 1,
      },
      { ropeScaling: "yarn", ropeFactor: 40, ropeAttentionFactor: 1, yarnScoreStrength: 1 },
    ],
    ["mixtral", { sliding_window: 5 }, { type: "mixtral", slidingWindow: 5 }],
  ])("of %s with %j is read in silence", async (name, changes, model) => {
    expect(await open(name, changes)).toMatchObject({ recipe: { model }, warnings: [] });
  });

  test("reports the keys that we do not know", async () => {
    const { warnings } = await open("llama", { logit_scale: 2, rope_scaling: { factor: 2 } });
    expect(warnings).toEqual([expect.stringMatching(/config.json.*"logit_scale", "factor"/)]);
  });

  test("may hold a tied matrix under either name or both, and RoPE's frequencies", async () => {
    const embedding = await (await open("llama-tied", {})).weights.read(EMBEDDING);
    const spares = { [HEAD]: EMBEDDING, "model.layers.0.self_attn.rotary_emb.inv_freq": "model.norm.weight" };
    for (const renamed of [spares, { ...spares, [EMBEDDING]: undefined }]) {
      const { weights, warnings } = await open("llama-tied", {}, renamed);
      expect([warnings, await weights.read(EMBEDDING)]).toEqual([[], embedding]);
    }
    const { weights } = await open("llama", { tie_word_embeddings: true });
    await expect(weights.read(EMBEDDING)).rejects.toThrow('Set "tie_word_embeddings" to false');
  });

  test.each([
    [{ ropeScaling: "llama3", ropeFactor: 8, ropeOriginalContext: 16 }, "LlamaForCausalLM", "llama"],
    [{ slidingWindow: 5, ropeScaling: "linear", ropeFactor: 2 }, "MistralForCausalLM", "mistral"],
    [{ attentionDropout: 0.1 }, "LlamaForCausalLM", "llama"],
    [{ qkvBias: true }, "Qwen2ForCausalLM", "qwen2"],
    [{ qkvBias: true, slidingWindow: 5 }, "Qwen2ForCausalLM", "qwen2"],
    [{ type: "mixtral", slidingWindow: 5 }, "MixtralForCausalLM", "mixtral"],
    [{ type: "qwen3", ropeScaling: "yarn", ropeFactor: 4, ropeAttentionFactor: 1.5 }, "Qwen3ForCausalLM", "qwen3"],
    [{ type: "qwen3-moe", denseLayers: 1, sparseStep: 2, normalizeGates: false }, "Qwen3MoeForCausalLM", "qwen3_moe"],
    [{ type: "gemma3", globalEvery: 3, queryScalar: 5, localRopeTheta: 9 }, "Gemma3ForCausalLM", "gemma3_text"],
    [{ type: "gpt2", activation: "relu", tieEmbeddings: false }, "GPT2LMHeadModel", "gpt2"],
    [{ type: "deepseek-v3", queryRank: 0, expertGroups: 4, topGroups: 2 }, "DeepseekV3ForCausalLM", "deepseek_v3"],
  ])("for %j is written as a %s, and reads back", (fields, className, modelType) => {
    const { model } = resolveRecipe({ model: fields });
    const { huggingFace } = architectureOf(model);
    const json = JSON.parse(JSON.stringify(huggingFace.writeConfig(model)));
    expect(json).toMatchObject({ architectures: [className], model_type: modelType });
    const read = huggingFace.readConfig(json);
    expect([resolveRecipe({ model: { ...read.model, type: model.type } }).model, read.warnings]).toEqual([model, []]);
  });

  test("cannot hold a Mixtral with biases", () => {
    const { model } = resolveRecipe(mini, { "model.qkvBias": true });
    expect(() => architectureOf(model).huggingFace.writeConfig(model)).toThrow("has no biases");
  });
});

test.each([
  [{ schedule: "constant", warmupSteps: 2 }, [1, 1, 1, 1, 1, 1]],
  [{ schedule: "warmup-hold", warmupSteps: 3 }, [0.25, 0.5, 0.75, 1, 1, 1]],
  [{ schedule: "cosine", warmupSteps: 3, minLr: 0.2 }, [0.25, 0.5, 0.75, 1, 0.8, 0.4]],
  [{ schedule: "cosine", warmupSteps: 2, constantSteps: 2, minLr: 0.2 }, [0, 0.5, 1, 0.6, 0.2, 0.2]],
  [{ schedule: "cosine", warmupSteps: 500 }, [1 / 6, 2 / 6, 3 / 6, 4 / 6, 5 / 6, 1]],
  [{ schedule: "wsd", warmupSteps: 1, decayShare: 0.5, minLr: 0.1 }, [0.5, 1, 1, 1, 0.7, 0.4]],
  [{ schedule: "wsd", warmupSteps: 2, decayShare: 1 }, [1 / 3, 2 / 3, 1, 0.75, 0.5, 0.25]],
])("the schedule %o", (optim, rates) => {
  const recipe = resolveRecipe({ optim: { lr: 1, ...optim }, trainer: { steps: 6 } });
  for (const [index, rate] of rates.entries()) expect(learningRate(recipe, index + 1)).toBeCloseTo(rate, 12);
});

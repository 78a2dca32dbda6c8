import { DIFFUSION_RECIPES } from "./diffusion.ts";
import { ENCODER_RECIPES } from "./encoders.ts";
import { LARGE_RECIPES } from "./large-models.ts";
import { MINI } from "./mini.ts";
import { counterpart, type NamedRecipe } from "./named-recipe.ts";
import { DIT_RECIPES } from "./nemo-dit.ts";
import { TEXT_RECIPES } from "./nemo-text.ts";
import { MINI_QWEN_VL } from "./qwen-vl.ts";
import { SHAKESPEARE_RECIPES } from "./shakespeare.ts";

export type { NamedRecipe };

const NEMO_MINI_MIXTRAL = {
  model: {
    type: "mixtral",
    layers: 2,
    hidden: 32,
    heads: 4,
    ffn: 64,
    experts: 4,
    topK: 2,
    auxLoss: 0,
    norm: "layernorm-zero-centred",
    initStd: 0.008,
  },
  data: {
    tokenizer: "hf://openai-community/gpt2",
    seqLength: 4096,
    globalBatch: 2,
    microBatch: 1,
    split: "99,1,0",
  },
  optim: { lr: 0.01, schedule: "constant", beta1: 0.9, beta2: 0.9, weightDecay: 0, clip: 0 },
  trainer: { steps: 10, precision: "bf16", logEvery: 1, evalBatches: 1, monitors: "zeros" },
};

export const recipes = {
  "mini-mixtral": {
    description: "A four-layer Mixtral with four experts learns Moby-Dick, byte by byte, in a minute or two.",
    recipe: { ...MINI, model: { type: "mixtral", ...MINI.model, ffn: 64, experts: 4, topK: 2 } },
    ...counterpart(TEXT_RECIPES["mixtral-8x7b"]),
  },
  "mini-llama": {
    description: "The same with a dense feed-forward block of equal active width.",
    recipe: { ...MINI, model: { type: "llama", ...MINI.model, ffn: 128 } },
  },
  "mini-deepseek": {
    description: "A four-layer DeepSeek-V3: latent attention, and eight experts that a bias keeps evenly loaded.",
    recipe: {
      ...MINI,
      model: { type: "deepseek-v3", layers: 4, hidden: 64, heads: 4, ffn: 128, initStd: 0.06, balanceRate: 0.01 },
    },
  },
  ...SHAKESPEARE_RECIPES,
  "nemo-mini-mixtral": {
    description: "NeMo's own mini Mixtral: two layers of width 32, GPT-2's tokens, ten steps at sequence 4,096.",
    recipe: NEMO_MINI_MIXTRAL,
    upstream: "mini_mixtral_test",
    full: {
      ...NEMO_MINI_MIXTRAL,
      model: { ...NEMO_MINI_MIXTRAL.model, vocab: 50_257, attention: "unfused" },
      data: { ...NEMO_MINI_MIXTRAL.data, path: "builtin:mock", tokenizer: "none" },
      parallel: { shard: "optimizer" },
    },
  },
  "llama-lora": {
    description: "MLPerf's LoRA fine-tune, on SmolLM2-135M-Instruct. Give it your chats or notes as data.path.",
    recipe: {
      model: { type: "llama", from: "hf://HuggingFaceTB/SmolLM2-135M-Instruct" },
      data: { path: null, seqLength: 512, globalBatch: 2, microBatch: 1, packing: true, split: "95,5,0" },
      optim: { lr: 1e-3, warmupSteps: 3, weightDecay: 1e-4, clip: 0.3 },
      lora: { rank: 16, alpha: 32, dropout: 0.1 },
      trainer: { epochs: 2, precision: "bf16", evalEvery: 5, evalBatches: 4, checkpointEvery: 5, logEvery: 1 },
    },
    ...counterpart(TEXT_RECIPES["llama2-70b-lora"]),
  },
  ...DIFFUSION_RECIPES,
  "mini-qwen-vl": MINI_QWEN_VL,
  ...ENCODER_RECIPES,
  ...TEXT_RECIPES,
  ...LARGE_RECIPES,
  ...DIT_RECIPES,
} satisfies Record<string, NamedRecipe>;

/** By our name, or else by NeMo's. Where several share NeMo's name, the last is the one that was scaled from it. */
export function findRecipe(name: string): NamedRecipe | undefined {
  const all: Record<string, NamedRecipe> = recipes;
  return Object.hasOwn(all, name) ? all[name] : Object.values(all).findLast(({ upstream }) => upstream === name);
}

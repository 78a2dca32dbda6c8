/** NeMo's language-model recipes. docs/nemo-recipes.md says which figures are our own choice. */
import { MINI } from "./mini.ts";
import { type FullRecipe, scaled } from "./scale.ts";

const MOCK = { path: "builtin:mock", microBatch: 1 };
const PRETRAINING = { lr: 3e-4, minLr: 3e-5, warmupSteps: 2000, beta2: 0.95, eps: 1e-5, weightDecay: 0.1 };
const COMMON = { kvHeads: 8, vocab: 32_000 };

const LLAMA3_145M: FullRecipe = {
  model: { type: "llama", layers: 12, hidden: 768, heads: 16, ffn: 2688, ...COMMON, ropeTheta: 5e5, initStd: 0.01 },
  data: { ...MOCK, seqLength: 2048, globalBatch: 16 },
  optim: PRETRAINING,
  parallel: { shard: "optimizer" },
  trainer: { steps: 305_176, precision: "bf16" }, // Ten billion tokens.
};

const LLAMA2_70B_LORA: FullRecipe = {
  model: { type: "llama", layers: 80, hidden: 8192, heads: 64, ffn: 28_672, ...COMMON },
  data: { ...MOCK, seqLength: 8192, globalBatch: 8, packing: true },
  optim: { lr: 2e-4, warmupSteps: 500, weightDecay: 1e-4, clip: 0.3 },
  parallel: { tp: 4, sp: true, dp: 2, shard: "optimizer" },
  lora: { rank: 16, alpha: 32, dropout: 0.1, targets: "q_proj,k_proj,v_proj,o_proj" },
  trainer: { steps: 100, precision: "fp8", fp8ParamGather: true, fp8Attention: true },
};

const MIXTRAL_8X7B: FullRecipe = {
  model: { type: "mixtral", layers: 32, hidden: 4096, heads: 32, ffn: 14_336, ...COMMON, experts: 8, topK: 2 },
  data: { ...MOCK, seqLength: 4096, globalBatch: 512 },
  optim: PRETRAINING,
  parallel: { pp: 4, virtualStages: 8, dp: 16, ep: 8, shard: "optimizer" },
  trainer: { steps: 1_168_251, precision: "bf16" },
};

const SMALL_LLAMA = { ...MINI, model: { type: "llama", ...MINI.model, ffn: 128 } };

export const TEXT_RECIPES = {
  "llama3-145m": scaled("The auto-configurator's Llama 3 145M, scaled down.", "llama3_145m", LLAMA3_145M, {
    ...SMALL_LLAMA,
    model: { ...SMALL_LLAMA.model, ropeTheta: 5e5 },
  }),
  "llama2-70b-lora": scaled(
    "MLPerf's Llama 2 70B LoRA in FP8, scaled down. The base is random unless you give model.from.",
    "mlperf_lora_llama2_70b",
    LLAMA2_70B_LORA,
    { ...SMALL_LLAMA, data: { ...MINI.data, packing: true }, optim: { ...MINI.optim, weightDecay: 1e-4, clip: 0.3 } },
  ),
  "mixtral-8x7b": scaled("Mixtral 8x7B on an interleaved pipeline, scaled down.", "mixtral_8x7b", MIXTRAL_8X7B, {
    ...MINI,
    model: { type: "mixtral", ...MINI.model, ffn: 64, experts: 8, topK: 2 },
  }),
};

import { MINI } from "./mini.ts";
import type { NamedRecipe } from "./named-recipe.ts";
import type { FullRecipe } from "./scale.ts";

const QWEN25_VL_7B: FullRecipe = {
  model: {
    type: "qwen-vl",
    ...{ layers: 28, hidden: 3584, heads: 28, kvHeads: 4, ffn: 18_944, vocab: 152_064, imageId: 151_655 },
    ...{ visionLayers: 32, visionHidden: 1280, visionHeads: 16, visionFfn: 3420, fullLayers: "7,15,23,31" },
    ...{ patch: 14, window: 112, minPixels: 56 * 56, maxPixels: 448 * 448, freeze: "vision" },
  },
  data: { path: "builtin:mock", tokenizer: "none", seqLength: 8192, patches: 1024, globalBatch: 64, microBatch: 1 },
  optim: { lr: 2e-6, minLr: 1e-7, beta2: 0.95 },
  parallel: { pp: 2, dp: 4, shard: "optimizer" },
  trainer: { steps: 10, precision: "bf16" },
};

export const MINI_QWEN_VL: Required<NamedRecipe> = {
  description: "A small Qwen2.5-VL learns to say what colour and shape it sees, in pictures of several sizes.",
  recipe: {
    ...MINI,
    model: { type: "qwen-vl", ...MINI.model, layers: 2, ffn: 128, visionLayers: 2, visionHidden: 32, visionHeads: 2 },
    data: { globalBatch: 16 },
  },
  upstream: "qwen25vl_7b",
  full: QWEN25_VL_7B,
};

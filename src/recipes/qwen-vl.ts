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
    // The answers are one word and the hard part is the outline, so the width goes to the tower.
    model: {
      type: "qwen-vl",
      ...{ ...MINI.model, layers: 2, hidden: 32, ffn: 64, initStd: 0.12 },
      ...{ visionLayers: 2, visionHidden: 48, visionHeads: 4, visionFfn: 64 },
      // A user's picture then shrinks to a size that the model has seen.
      maxPixels: 25 * 25,
    },
    data: { globalBatch: 32 },
    optim: { ...MINI.optim, lr: 4e-3, minLr: 1e-4 },
  },
  upstream: "qwen25vl_7b",
  full: QWEN25_VL_7B,
};

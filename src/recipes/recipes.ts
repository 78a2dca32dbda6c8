import type { RecipeInput } from "../train/recipe-fields.ts";

export interface NamedRecipe {
  description: string;
  recipe: RecipeInput;
}

/** Small enough for a software adapter. Two ranks of any kind divide it, and its batch makes eight micro-batches. */
const MINI = {
  model: { layers: 4, hidden: 64, heads: 4, kvHeads: 2, initStd: 0.06 },
  data: { seqLength: 64, globalBatch: 8 },
  optim: { lr: 6e-3, minLr: 3e-4, warmupSteps: 20, beta2: 0.95, weightDecay: 0.1 },
  trainer: { steps: 800, evalEvery: 100, checkpointEvery: 200, logEvery: 50 },
};

export const recipes = {
  "mini-mixtral": {
    description: "A four-layer Mixtral with four experts learns Moby-Dick, byte by byte, in a minute or two.",
    recipe: { ...MINI, model: { type: "mixtral", ...MINI.model, ffn: 64, experts: 4, topK: 2 } },
  },
  "mini-llama": {
    description: "The same with a dense feed-forward block of equal active width.",
    recipe: { ...MINI, model: { type: "llama", ...MINI.model, ffn: 128 } },
  },
  "llama-shakespeare": {
    description: "A 0.8M-parameter Llama on nanoGPT's CPU budget. Give it Tiny Shakespeare as data.path.",
    recipe: {
      model: { type: "llama", layers: 4, hidden: 128, heads: 4, ffn: 336, tieEmbeddings: true },
      data: { path: null, seqLength: 64, globalBatch: 12, split: "90,10,0" },
      optim: { lr: 1e-3, minLr: 1e-4, warmupSteps: 100, beta2: 0.99, weightDecay: 0.1 },
      trainer: { steps: 2000, evalEvery: 500, evalBatches: 0, checkpointEvery: 500, logEvery: 50 },
    },
  },
} satisfies Record<string, NamedRecipe>;

/** The recipes for Tiny Shakespeare, on which nanoGPT's published losses give something to compare with. */
import type { AdapterClass } from "../gpu/adapter.ts";
import type { NamedRecipe } from "./named-recipe.ts";

export const SHAKESPEARE_RECIPES = {
  "llama-shakespeare": {
    description: "A 0.8M-parameter Llama on nanoGPT's CPU budget. Give it Tiny Shakespeare as data.path.",
    recipe: {
      model: { type: "llama", layers: 4, hidden: 128, heads: 4, ffn: 336, tieEmbeddings: true },
      data: { path: null, seqLength: 64, globalBatch: 12, split: "90,10,0" },
      optim: { lr: 1e-3, minLr: 1e-4, warmupSteps: 100, beta2: 0.99, weightDecay: 0.1 },
      trainer: { steps: 2000, evalEvery: 500, evalBatches: 0, checkpointEvery: 500, logEvery: 50 },
    },
  },
  // docs/speedrun.md says what each choice is worth.
  "shakespeare-speedrun": {
    description: "Reaches nanoGPT's loss on a tenth of its tokens, with Muon. Give it Tiny Shakespeare as data.path.",
    recipe: {
      model: {
        type: "llama",
        layers: 5,
        hidden: 128,
        heads: 4,
        ffn: 232,
        qkNorm: true,
        zeroInit: true,
        embeddingStd: 0.3,
        ropeTheta: 300,
        slidingWindow: 12,
      },
      data: { path: null, seqLength: 64, globalBatch: 4, split: "90,10,0" },
      optim: { name: "muon", muonLr: 0.014, lr: 0.01, schedule: "wsd", decayShare: 1, beta2: 0.99, weightDecay: 0 },
      trainer: { steps: 600, evalBatches: 0, logEvery: 50 },
    },
  },
  "llama-shakespeare-gpu": {
    description: "A 10.7M-parameter Llama on nanoGPT's GPU budget. Give it Tiny Shakespeare as data.path.",
    recipe: {
      model: { type: "llama", layers: 6, hidden: 384, heads: 6, ffn: 1024, tieEmbeddings: true, dropout: 0.2 },
      data: { path: null, seqLength: 256, globalBatch: 64, split: "90,10,0" },
      optim: { lr: 1e-3, minLr: 1e-4, warmupSteps: 100, beta2: 0.99, weightDecay: 0.1 },
      // It sees the text 80 times over and overfits, so as in nanoGPT the best checkpoint is the one to keep.
      trainer: { steps: 5000, evalEvery: 250, evalBatches: 0, checkpointEvery: 250, keepBy: "best", logEvery: 50 },
    },
  },
} satisfies Record<string, NamedRecipe>;

/** What to tell someone who has just trained this recipe, if their adapter could take a far larger one. */
export function largerRecipeAdvice(recipeName: string, adapterClass: AdapterClass): string | undefined {
  if (adapterClass === "software" || !["llama-shakespeare", "shakespeare-speedrun"].includes(recipeName))
    return undefined;
  return "That recipe is sized for a CPU. On this GPU, try llama-shakespeare-gpu, which is nanoGPT's GPU budget.";
}

/** The diffusion recipes that are tuned to learn something on a software adapter. */
import { DIT_LLAMA, MINI_DIT } from "./mini.ts";
import { counterpart, type NamedRecipe } from "./named-recipe.ts";
import { DIT_RECIPES } from "./nemo-dit.ts";

/** docs/models/diffusion.md says why this learns outlines sooner than `MINI_DIT`. */
const MINI_FLOW = {
  model: {
    type: "dit",
    objective: "flow-clean",
    layers: 3,
    hidden: 64,
    heads: 4,
    ffn: 256,
    patch: 4,
    ropeTheta: 10,
    textLength: 8,
    initStd: 0.07,
  },
  data: { globalBatch: 32, sigmaMean: -0.6, sigmaStd: 1 },
  optim: {
    name: "muon",
    muonLr: 0.025,
    lr: 0.01,
    minLr: 1e-4,
    schedule: "wsd",
    decayShare: 0.7,
    warmupSteps: 30,
    beta2: 0.95,
    weightDecay: 0.05,
    ema: 0.98,
  },
  trainer: { ...MINI_DIT.trainer, steps: 2000 },
};

export const DIFFUSION_RECIPES = {
  "mini-dit": {
    description: "A four-layer DiT learns to draw the coloured shape that a caption asks for.",
    recipe: MINI_DIT,
    ...counterpart(DIT_RECIPES.dit),
  },
  "mini-dit-llama": {
    description: "The same with Llama's blocks and learned positions.",
    recipe: { ...MINI_DIT, model: DIT_LLAMA },
    ...counterpart(DIT_RECIPES["dit-llama-1b"]),
  },
  "mini-ec-dit": {
    description: "DiT-Llama with four experts, each of which chooses half of a picture's patches.",
    recipe: { ...MINI_DIT, model: { ...DIT_LLAMA, ffn: 32, experts: 4, capacity: 2 } },
    ...counterpart(DIT_RECIPES["ec-dit-llama-1b"]),
  },
  "mini-dit-video": {
    description: "A DiT learns four-frame clips of shapes that move the way that the caption says.",
    recipe: {
      ...MINI_DIT,
      // Larger patches keep a clip to 64 tokens. Motion is settled at high noise, so more of the training goes there.
      model: { ...MINI_DIT.model, patch: 4, hidden: 96, heads: 6, ffn: 192, initStd: 0.05 },
      data: { frames: 4, globalBatch: 8, sigmaMean: -0.3, sigmaStd: 1.2 },
      optim: { ...MINI_DIT.optim, lr: 6e-3 },
      trainer: { ...MINI_DIT.trainer, steps: 6000, evalEvery: 1000, previewEvery: 1000 },
    },
    ...counterpart(DIT_RECIPES["dit-7b-256p"]),
  },
  "mini-dit-packed": {
    description: "A DiT learns pictures and clips of many sizes, packed several to a sequence.",
    recipe: { ...MINI_DIT, data: { ...MINI_DIT.data, frames: 4, packing: true, seqLength: 256, globalBatch: 8 } },
    ...counterpart(DIT_RECIPES["dit-7b-pack"]),
  },
  "mini-flow": {
    description: "A DiT learns the coloured shapes by flow matching, with Muon, and draws cleaner outlines.",
    recipe: MINI_FLOW,
  },
  "mini-flow-video": {
    description: "The same on four-frame clips of shapes that move the way that the caption says.",
    recipe: {
      ...MINI_FLOW,
      // Four frames show one shape four times, so it takes more noise to hide it.
      data: { ...MINI_FLOW.data, frames: 4, globalBatch: 12, sigmaMean: -0.4 },
    },
  },
  dreambooth: {
    description: "Teaches a trained DiT (model.from) one subject from a few images (data.path), and keeps the rest.",
    recipe: {
      model: { type: "dit", from: null },
      data: { ...MINI_DIT.data, path: "builtin:subject", caption: "sks", globalBatch: 16, split: "100,0,0", prior: 48 },
      optim: { ...MINI_DIT.optim, lr: 1e-3, warmupSteps: 5 },
      trainer: { steps: 300, previewEvery: 100, logEvery: 20 },
    },
    ...counterpart(DIT_RECIPES["dit-dreambooth"]),
  },
} satisfies Record<string, NamedRecipe>;

/** The models that are timed, and what a step of each must cost at least. */
import { roundUp } from "../kernels/kernel.ts";
import type { Layout } from "../parallel/layout.ts";
import { resolveRecipe } from "../train/recipe.ts";
import type { Recipe } from "../train/recipe-fields.ts";

export interface ModelShape {
  layers: number;
  hidden: number;
  heads: number;
  kvHeads: number;
  headDim?: number;
  /** The width that one token passes through. A mixture's two picks have half of it each. */
  ffn: number;
  vocab: number;
  seqLength: number;
  batch: number;
  /** Makes it a Mixtral. */
  experts?: number;
  /** Makes it a DiT, on latents as NeMo's: a square of patches, each 2 × 2 × 16. `vocab` then counts words. */
  isDit?: boolean;
}

const TOP_K = 2;
const DIT = { patch: 2, channels: 16, textDim: 32, textLength: 8 };

export const SHAPES = {
  mini: { layers: 4, hidden: 64, heads: 4, kvHeads: 2, ffn: 128, vocab: 256, seqLength: 64, batch: 8 },
  small: { layers: 4, hidden: 128, heads: 4, kvHeads: 2, ffn: 336, vocab: 256, seqLength: 128, batch: 4 },
  ragged: { layers: 3, hidden: 216, heads: 9, kvHeads: 3, ffn: 600, vocab: 1000, seqLength: 100, batch: 5 },
  medium: { layers: 6, hidden: 256, heads: 4, kvHeads: 2, ffn: 688, vocab: 4096, seqLength: 256, batch: 8 },
  large: { layers: 8, hidden: 512, heads: 8, kvHeads: 4, ffn: 1376, vocab: 8192, seqLength: 512, batch: 8 },
} satisfies Record<string, ModelShape>;

export function familyOf({ experts, isDit }: ModelShape): string {
  return isDit ? "dit" : experts ? "mixtral" : "llama";
}

/** A DiT as deep and as wide, with as many tokens as make a square. */
export function asDit(shape: ModelShape): ModelShape {
  const { hidden, heads, seqLength } = shape;
  const width = roundUp(hidden, 16);
  const square = Math.round(Math.sqrt(seqLength)) ** 2;
  return {
    ...shape,
    isDit: true,
    hidden: width,
    headDim: hidden / heads,
    kvHeads: heads,
    ffn: 4 * width,
    seqLength: square,
  };
}

export function describeShape({ layers, hidden, experts, batch, seqLength }: ModelShape): string {
  return `${layers}x${hidden}${experts ? `, ${experts} experts` : ""}, ${batch}x${seqLength} tokens`;
}

/** Without `microBatch`, each rank takes its share of the batch at once. */
export function recipeOf(shape: ModelShape, parallel: Partial<Layout> = {}, microBatch?: number): Recipe {
  const { seqLength, batch, experts, isDit, ...model } = shape;
  const mixture = experts && { experts, topK: TOP_K, ffn: model.ffn / TOP_K };
  const latents = isDit && { imageSize: DIT.patch * Math.sqrt(seqLength) };
  return resolveRecipe({
    model: { type: familyOf(shape), ...model, ...mixture, ...(isDit && DIT) },
    data: { ...latents, seqLength, globalBatch: batch, microBatch: microBatch ?? batch / (parallel.dp ?? 1) },
    parallel,
  });
}

/** The matmuls and causal attention, with a backward pass at twice the forward. Nothing recomputed counts. */
export function flopsPerStep(shape: ModelShape): number {
  if (shape.isDit) return ditFlopsPerStep(shape);
  const { layers, hidden, heads, kvHeads, ffn, vocab, seqLength, batch, experts = 0 } = shape;
  const projections = 2 * hidden * hidden * (1 + kvHeads / heads);
  const scoresAndValues = hidden * (seqLength + 1);
  const multiplyAdds = layers * (projections + scoresAndValues + hidden * (3 * ffn + experts)) + hidden * vocab;
  return Math.round(6 * multiplyAdds * batch * seqLength);
}

function ditFlopsPerStep({
  layers,
  hidden,
  heads,
  headDim = hidden / heads,
  ffn,
  seqLength,
  batch,
}: ModelShape): number {
  const { patch, channels, textDim, textLength } = DIT;
  const inner = heads * headDim;
  const perToken = 6 * hidden * inner + 2 * inner * (seqLength + textLength) + 2 * hidden * ffn;
  const perSample = 9 * hidden * hidden + 2 * textLength * textDim * inner;
  const ends = 2 * seqLength * patch * patch * channels * hidden;
  return 6 * batch * (layers * (seqLength * perToken + perSample) + ends);
}

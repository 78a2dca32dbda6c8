/** What a step must cost at least: its matmuls and attention. Nothing recomputed counts. */
import { DIT, familyOf, type ModelShape, type TimedFamily, towerDepth, VISION } from "./model-shapes.ts";

/** In the forward pass over one sequence. */
const MULTIPLY_ADDS: Record<TimedFamily, (shape: ModelShape) => number> = {
  llama: decoder,
  mixtral: decoder,
  dit({ layers, hidden, heads, headDim = hidden / heads, ffn, seqLength }) {
    const { patch, channels, textDim, textLength } = DIT;
    const inner = heads * headDim;
    const perToken = 6 * hidden * inner + 2 * inner * (seqLength + textLength) + 2 * hidden * ffn;
    const perSample = 9 * hidden * hidden + 2 * textLength * textDim * inner;
    const ends = 2 * seqLength * patch * patch * channels * hidden;
    return layers * (seqLength * perToken + perSample) + ends;
  },
  "qwen-vl"(shape) {
    const { hidden, ffn, seqLength: patches } = shape;
    const [pixels, merged] = [3 * VISION.patchFrames * VISION.patch ** 2, VISION.merge ** 2];
    const tower = pixels * hidden + towerDepth(shape) * (attention(shape, patches) + 3 * hidden * ffn);
    return decoder(shape) + patches * (tower + (merged + 1) * hidden * hidden);
  },
  bert(shape) {
    const { layers, hidden, ffn, vocab, seqLength } = shape;
    return seqLength * (layers * (attention(shape, seqLength) + 2 * hidden * ffn) + hidden * (hidden + vocab));
  },
  t5(shape) {
    const { layers, hidden, ffn, vocab, seqLength } = shape;
    // Each layer sees the whole source once, and the decoder's also see the target so far.
    const everyLayer = layers * (attention(shape, seqLength) + 2 * hidden * ffn);
    return seqLength * (everyLayer + Math.floor(layers / 2) * attention(shape, (seqLength + 1) / 2) + hidden * vocab);
  },
};

/** The backward pass counts as twice the forward. */
export function flopsPerStep(shape: ModelShape): number {
  return Math.round(6 * shape.batch * MULTIPLY_ADDS[familyOf(shape)](shape));
}

function decoder(shape: ModelShape): number {
  const { layers, hidden, heads, kvHeads, ffn, vocab, seqLength, experts = 0 } = shape;
  const layer = attention(shape, (seqLength + 1) / 2, kvHeads / heads) + hidden * (3 * ffn + experts);
  return seqLength * (layers * layer + hidden * vocab);
}

/** For one token that sees `keys` others: four projections, its scores, and its sum of values. */
function attention({ hidden }: ModelShape, keys: number, kvShare = 1): number {
  return 2 * hidden * hidden * (1 + kvShare) + 2 * hidden * keys;
}

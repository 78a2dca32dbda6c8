/**
 * Qwen2.5-VL, a vision-language model. It is a Llama-style decoder in which some tokens stand for parts of images. A
 * vision encoder, called the tower, and a small projector compute those tokens' embeddings. Both belong to the model's
 * input, so the layers and the head are exactly a decoder's. tasks/image-chat.ts trains it.
 *
 *   patches ─► tower ─► [patches, visionHidden] ─► projector ─► [patches / merge², hidden]
 *                                                                  │
 *   What  is  ▢ ▢ ▢ ▢  ?   ─► embed the words, and put those rows at each ▢ ─► [tokens, hidden] ─► decoder layers
 *
 * Bai et al. 2025, "Qwen2.5-VL Technical Report", arXiv:2502.13923.
 * Wang et al. 2024, "Qwen2-VL", arXiv:2409.12191, for M-RoPE.
 */

import { axialRotary, type Rotary } from "../../graph/ops/rotary-table.ts";
import { lookUp } from "../../graph/ops/rows.ts";
import type { Scope } from "../../graph/scope.ts";
import { derivedInput } from "../../graph/trace.ts";
import { NONE } from "../../kernels/kernel.ts";
import { ropeFrequencies } from "../../kernels/rope/kernel.ts";
import { add } from "../../nn/elementwise.ts";
import { range, sum } from "../../util/math.ts";
import type { Activations, Architecture, BatchShape } from "../architecture.ts";
import { decoderHead, decoderInput, denseLayer, type TokenBatch } from "../decoder/decoder.ts";
import { decoderSharding } from "../decoder/sharding.ts";
import { tokenInput } from "../inputs.ts";
import type { LanguageHead } from "../transformer.ts";
import { completeQwenVl, numbersIn, type PARTS, type QwenVlConfig, qwenVlFields } from "./config.ts";
import { qwenVlFormat } from "./hugging-face.ts";
import { projector, tower } from "./tower.ts";

/**
 * Multimodal RoPE (M-RoPE) gives each token three positions: a time, a row and a column. Each position rotates its own
 * section of a head's pairs. A word has the same position on all three axes, so for text this is ordinary RoPE.
 */
export function multimodalRope(config: QwenVlConfig, shape: BatchShape): Rotary {
  const frequencies = ropeFrequencies(config.headDim / 2, config.ropeTheta, config);
  const sections = numbersIn(config.ropeSections);
  const axes = ["times", "rows", "columns"].map((name, axis) => ({
    positions: tokenInput(shape, name),
    frequencies: frequencies.slice(sum(sections.slice(0, axis)), sum(sections.slice(0, axis + 1))),
  }));
  return axialRotary(axes, shape.positions);
}

/**
 * Embeds words and images together, as [tokens, hidden]. For each token, the batch's field "features" says which of its
 * sequence's merged patches the token stands for, or holds NONE for a word.
 */
function multimodalInput(scope: Scope, config: QwenVlConfig): (batch: TokenBatch) => Activations {
  const encodeImages = tower(scope.at("visual"), config);
  const project = projector(scope.at("visual.merger"), config);
  const embed = decoderInput(scope, config);
  return (batch) => {
    const { sequences, length, sideLength, stream } = batch.shape;
    if (sideLength === 0) return embed(batch);
    const tokens = derivedInput("words", sequences * length, ({ tokens, features }) =>
      Uint32Array.from(tokens, (id, token) => (features[token] === NONE ? id : NONE)),
    );
    const featureRows = derivedInput("the features' rows", stream.count, ({ features }) =>
      Uint32Array.from(range(stream.count), (offset) => {
        const token = stream.start + offset;
        return Math.min(NONE, features[token] + (Math.floor(token / length) * sideLength) / config.merge ** 2);
      }),
    );
    // Looking up NONE gives a row of zeros, so this sum takes each token's row from just one of the two.
    return { hidden: add(embed({ ...batch, tokens }).hidden, lookUp(featureRows, project(encodeImages(batch.shape)))) };
  };
}

function partOf(tensor: string): (typeof PARTS)[number] {
  if (tensor.startsWith("visual.merger.")) return "projector";
  return tensor.startsWith("visual.") ? "vision" : "language";
}

export const qwenVl: Architecture<QwenVlConfig, TokenBatch, LanguageHead> = {
  fields: qwenVlFields,
  complete: completeQwenVl,
  input: multimodalInput,
  layer: denseLayer,
  head: decoderHead,
  isFrozen: ({ freeze }, tensor) => freeze.includes(partOf(tensor)),
  // The tower is narrow and has a tenth of the weights. Tensor parallelism leaves it whole, since cutting it would save
  // little and add two all-reduces to each of its layers.
  sharding: (config) => ({ ...decoderSharding(config), uncut: "visual." }),
  huggingFace: qwenVlFormat,
};

/**
 * The vision tower, a vision transformer (ViT), and the projector that turns its output into the decoder's tokens. An
 * image is cut into square patches, which the tower treats as a text encoder treats tokens. Most layers attend only
 * within a small window of the image, which keeps large images cheap, and those in `fullLayers` see the whole image.
 *
 * A sequence's patches arrive sorted by image, then by window, and then by the token that they will merge into. So a
 * window is just a segment of an attention mask, and merging neighbouring patches is just a reshape.
 *
 * Dosovitskiy et al. 2020, "An Image is Worth 16x16 Words", arXiv:2010.11929.
 */

import { gelu } from "../../graph/ops/activation.ts";
import { Mask } from "../../graph/ops/attention.ts";
import { rope } from "../../graph/ops/rope.ts";
import { axialRotary, type Rotary } from "../../graph/ops/rotary-table.ts";
import { reshape } from "../../graph/ops/rows.ts";
import type { Scope } from "../../graph/scope.ts";
import { countingUp, rowsOf, type Tensor } from "../../graph/tensor.ts";
import { input } from "../../graph/trace.ts";
import { ropeFrequencies } from "../../kernels/rope/kernel.ts";
import { add } from "../../nn/elementwise.ts";
import { range } from "../../util/math.ts";
import type { BatchShape } from "../architecture.ts";
import { conditioningInput } from "../inputs.ts";
import { gatedMlp, rmsNormAt } from "../transformer.ts";
import { numbersIn, type QwenVlConfig } from "./config.ts";

const NORM_EPS = 1e-6;
export const ROPE_THETA = 10_000;

/** How many values a patch has. They are [channel, frame, row, column], flattened. */
export function patchWidth({ patchFrames, patch }: Pick<QwenVlConfig, "patchFrames" | "patch">): number {
  return 3 * patchFrames * patch * patch;
}

/** Encodes the batch's patches: [patches, patchWidth] → [patches, visionHidden]. */
export function tower(scope: Scope, config: QwenVlConfig): (shape: BatchShape) => Tensor {
  const { visionLayers, visionHidden, visionHeads, initStd } = config;
  const embed = scope.at("patch_embed.proj").patchConvolution(patchWidth(config), visionHidden, initStd);
  const blocks = range(visionLayers).map((index) => block(scope.at("blocks").at(index), config));
  return (shape) => {
    const patches = shape.sequences * shape.sideLength;
    const positions = countingUp(patches);
    const [window, image] = ["patchWindows", "patchImages"].map(
      (name) =>
        new Mask(shape.sequences, false, { segments: conditioningInput(shape, name), positions, isWhole: true }),
    );
    // 2D RoPE: half of a head's pairs turn with the patch's row, and half, at the same frequencies, with its column.
    const frequencies = ropeFrequencies(visionHidden / visionHeads / 4, ROPE_THETA);
    const axes = ["patchRows", "patchColumns"].map((name) => ({
      positions: conditioningInput(shape, name),
      frequencies,
    }));
    const rotary = axialRotary(axes, shape.sideLength);
    return blocks.reduce(
      (x, run, index) => run(x, numbersIn(config.fullLayers).includes(index) ? image : window, rotary),
      embed(input("patches", [patches, patchWidth(config)], "f32")),
    );
  };
}

/** A pre-norm layer like a decoder's, but with biases, and with a mask that is not causal. */
function block(scope: Scope, config: QwenVlConfig): (x: Tensor, mask: Mask, rotary: Rotary) => Tensor {
  const { visionHidden: hidden, visionHeads, visionFfn: ffn, initStd } = config;
  const headDim = hidden / visionHeads;
  const normBeforeAttention = rmsNormAt(scope.at("norm1"), hidden, NORM_EPS);
  const project = scope.at("attn.qkv").biasedLinear(hidden, 3 * hidden, initStd);
  const attend = scope.at("attn").attention();
  const merge = scope.at("attn.proj").biasedLinear(hidden, hidden, initStd);
  const normBeforeMlp = rmsNormAt(scope.at("norm2"), hidden, NORM_EPS);
  const mlp = gatedMlp(scope.at("mlp"), { hidden, ffn, initStd }, { bias: true });
  return (x, mask, rotary) => {
    const { q, kv } = rope(project(normBeforeAttention(x)), rotary, 1);
    const mixed = add(x, merge(attend({ q, kv, mask, headDim, scale: headDim ** -0.5 })));
    return add(mixed, mlp(normBeforeMlp(mixed)));
  };
}

/**
 * Joins each merge × merge patches into one row, and applies an MLP: [patches, visionHidden] → [patches / merge²,
 * hidden].
 */
export function projector(scope: Scope, { visionHidden, merge, hidden, initStd }: QwenVlConfig): (x: Tensor) => Tensor {
  const width = merge * merge * visionHidden;
  const norm = rmsNormAt(scope.at("ln_q"), visionHidden, NORM_EPS);
  const first = scope.at("mlp.0").biasedLinear(width, width, initStd);
  const second = scope.at("mlp.2").biasedLinear(width, hidden, initStd);
  return (x) => second(gelu(first(reshape(norm(x), [rowsOf(x) / merge ** 2, width])), "erf"));
}

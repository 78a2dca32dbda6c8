/**
 * 3D RoPE, which `model.ropeTheta` adds to self-attention. An outline runs on from one patch into the next, so a patch
 * must find its neighbours. With absolute positions alone, attention has to learn anew at each place who those are.
 * Rotating the queries and keys makes a score depend on the offset between two patches, so one rule serves everywhere.
 *
 * Su et al. 2021, "RoFormer: Enhanced Transformer with Rotary Position Embedding", arXiv:2104.09864.
 */
import { axialRotary, type Rotary } from "../../graph/ops/rotary-table.ts";
import { ropeFrequencies } from "../../kernels/rope/kernel.ts";
import type { BatchShape } from "../architecture.ts";
import { tokenInput } from "../inputs.ts";
import type { DitConfig } from "./config.ts";

/** The row and the column each turn 3/8 of a head's pairs, rounded down, and the frame turns the rest. */
export function patchRotary(
  { ropeTheta, headDim, maxFrames, maxSide }: DitConfig,
  shape: BatchShape,
): Rotary | undefined {
  if (ropeTheta === undefined) return undefined;
  const side = Math.max(1, Math.floor((3 * headDim) / 16));
  const axes = Object.entries({ frame: headDim / 2 - 2 * side, row: side, column: side }).map(([axis, pairs]) => ({
    positions: tokenInput(shape, axis),
    frequencies: ropeFrequencies(pairs, ropeTheta),
  }));
  return axialRotary(axes, Math.max(maxFrames, maxSide));
}

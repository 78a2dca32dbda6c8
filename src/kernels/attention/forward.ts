/**
 * FlashAttention's forward pass. Attention as defined makes a score for every pair of a query and a key. Storing those
 * takes memory that grows with the square of the length, and moving them takes most of the time. FlashAttention gives
 * the same result without ever storing them.
 *
 * The obstacle is the softmax, which seems to need all of a query's scores first: their maximum, to keep exp from
 * overflowing, and then their sum. The online softmax takes the keys a few at a time instead. It keeps its sums
 * relative to the highest score so far, and rescales them whenever that rises. For the scores 1, 3, 2:
 *
 *   score   max_score   rescale   sum_exp                 out
 *   1       1                     1                       v₀
 *   3       3           e⁻²       e⁻² + 1                 e⁻²·v₀ + v₁
 *   2       3           1         e⁻² + 1 + e⁻¹ = 1.50    e⁻²·v₀ + v₁ + e⁻¹·v₂
 *
 * The result is out / sum_exp. The kernel also stores one number for each query, the log-sum-exp of its scores: lse =
 * max_score + log(sum_exp). With that, the backward pass can remake any probability, and results over different keys
 * can be merged. The loop itself is in plain.ts.
 *
 * Milakov and Gimelshein 2018, "Online normalizer calculation for softmax", arXiv:1805.02867.
 * Dao et al. 2022, "FlashAttention: Fast and Memory-Efficient Exact Attention with IO-Awareness", arXiv:2205.14135.
 */
import { type Kernel, oneThreadEach } from "../kernel.ts";
import { flashKernel, type InputBuffer, inputBuffers } from "./shared.ts";
import type { AttentionSpec, FlashVariant, Splits, Window } from "./spec.ts";

export type ForwardBuffer = InputBuffer | "row_keys" | "out" | "lse";

export function forwardBuffers(spec: AttentionSpec): Kernel<ForwardBuffer>["buffers"] {
  return { ...inputBuffers(spec), row_keys: spec.dropout && "read ints", out: "write quads", lse: "write floats" };
}

/**
 * Attention over one window of the keys. A query that sees none of them gets zeros, and FLOOR for its lse. The outputs
 * hold a result for each of the `splits`, one after another.
 */
export function attentionKernel(
  spec: AttentionSpec,
  variant: FlashVariant,
  keys: Window,
  splits: Splits,
): Kernel<ForwardBuffer> {
  return { ...flashKernel("forward", spec, variant, keys, splits), buffers: forwardBuffers(spec) };
}

/**
 * Merges the result over some more keys into the result so far, as ring attention does with each KV block. Each result
 * is weighted by exp(lse), which is its share of the softmax's whole sum. `rows` counts queries × heads.
 */
export function mergeAttentionKernel(rows: number, valueDim: number): Kernel<"more_out" | "more_lse" | "out" | "lse"> {
  return {
    name: "attention-merge",
    buffers: { more_out: "read quads", more_lse: "read floats", out: "update quads", lse: "update floats" },
    sizes: { quads: valueDim / 4 },
    grid: oneThreadEach(rows),
    code: () => /* wgsl */ `
      // One invocation owns one head of one query.
      fn run(row: u32) {
        let lses = vec2f(load_lse(row), load_more_lse(row));
        let max_score = max(lses.x, lses.y);
        let weights = exp(lses - max_score);
        let sum_exp = weights.x + weights.y;
        store_lse(row, max_score + log(sum_exp));
        for (var quad = row * params.quads; quad < (row + 1) * params.quads; quad++) {
          store_out(quad, (weights.x * load_out(quad) + weights.y * load_more_out(quad)) / sum_exp);
        }
      }`,
    flops: 4 * rows * valueDim,
  };
}

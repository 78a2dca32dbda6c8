/**
 * Softmax cross-entropy, the loss of a language model. For one token:
 *
 *   loss = log Σ exp(logit) − the target's logit      d_logits = softmax(logits) − one-hot(target)
 *
 * The logits, [tokens, vocabulary], are often the largest tensor of a step. They come in blocks of the vocabulary,
 * since one buffer may not hold them, and since tensor parallelism gives each rank a different block. No block needs to
 * see another's logits, only three numbers for each row:
 *
 *   logitStatsKernel      each block → its maximum, its Σ exp(logit − maximum), and the target's logit if it has it
 *   lossKernel            those numbers from all blocks → the loss, and the whole row's maximum and sum
 *   logitGradientKernel   each block → its own gradient, in place, so that no second tensor of that size exists
 *
 * Two sums merge once both are relative to the same maximum. The blocks [1, 2] and [3] give (2, 1.37) and (3, 1), and
 * together (3, 1.37 · e⁻¹ + 1) = (3, 1.50). This is the online softmax, which attention/forward.ts explains.
 *
 * Milakov and Gimelshein 2018, "Online normalizer calculation for softmax", arXiv:1805.02867.
 * Shoeybi et al. 2019, "Megatron-LM: Training Multi-Billion Parameter Language Models Using Model Parallelism",
 * arXiv:1909.08053.
 */
import { type Kernel, oneThreadEach, quadsIn } from "../kernel.ts";
import { reduction, rowGrid } from "../rows.ts";
import type { Tuning } from "../tuning.ts";

/** A block of logits, [rows, ids], whose column 0 is for the token `firstId`. */
export interface LogitBlock {
  rows: number;
  firstId: number;
  ids: number;
}

/** Fills this block's `part` of `stats` [parts · rows, 3]. A target that is in another block counts as 0 here. */
export function logitStatsKernel(
  { rows, firstId, ids }: LogitBlock,
  part: number,
  tuning: Tuning,
): Kernel<"logits" | "targets" | "stats"> {
  const grid = rowGrid(tuning, rows, quadsIn(ids));
  return {
    name: "cross-entropy-stats",
    buffers: { logits: "read quads", targets: "read ints", stats: "write quads" },
    sizes: { part, first_id: firstId, ids, quads: quadsIn(ids) },
    grid,
    code: () => /* wgsl */ `
      ${reduction(grid, "max")}
      ${reduction(grid, "sum")}

      // One task owns one row, and reads it only once. Each thread runs four online softmaxes, one for each component
      // of a quad, and all of those are merged after the loop.
      fn run(row: u32) {
        let start = row * params.quads;
        var maxima = vec4f(FLOOR);
        var sums = vec4f(0);
        for (var quad = lane; quad < params.quads; quad += THREADS_PER_TASK) {
          let logits = select(vec4f(FLOOR), load_logits(start + quad), columns_of(quad) < vec4u(params.ids));
          let new_maxima = max(maxima, logits);
          sums = sums * exp(maxima - new_maxima) + exp(logits - new_maxima);
          maxima = new_maxima;
        }
        let max_logit = reduce_max(max(max(maxima.x, maxima.y), max(maxima.z, maxima.w)));
        let sum_exp = reduce_sum(sum4(sums * exp(maxima - max_logit)));
        if (lane == 0) {
          let column = load_targets(row) - params.first_id;
          var target_logit = 0.0;
          if (column < params.ids) { target_logit = load_logits(start + column / 4)[column % 4]; }
          store_stats(params.part * params.tasks + row, vec4f(max_logit, sum_exp, target_logit, 0));
        }
      }`,
    flops: 5 * rows * ids,
  };
}

/** `losses` is [rows, 1], and zero for a row with no target. `softmax` is [rows, 2]: the row's maximum and sum. */
export function lossKernel(rows: number, parts: number): Kernel<"stats" | "targets" | "losses" | "softmax"> {
  return {
    name: "cross-entropy",
    buffers: { stats: "read quads", targets: "read ints", losses: "write quads", softmax: "write quads" },
    sizes: { parts },
    grid: oneThreadEach(rows),
    code: () => /* wgsl */ `
      // One invocation owns one row.
      fn run(row: u32) {
        var max_logit = FLOOR;
        var sum_exp = 0.0;
        var target_logit = 0.0;
        for (var part = 0u; part < params.parts; part++) {
          let stats = load_stats(part * params.tasks + row);
          let new_max = max(max_logit, stats.x);
          sum_exp = sum_exp * exp(max_logit - new_max) + stats.y * exp(stats.x - new_max);
          max_logit = new_max;
          target_logit += stats.z;
        }
        let loss = select(log(sum_exp) + (max_logit - target_logit), 0.0, load_targets(row) == NONE);
        store_losses(row, vec4f(loss, 0, 0, 0));
        store_softmax(row, vec4f(max_logit, sum_exp, 0, 0));
      }`,
    flops: 8 * rows * parts,
  };
}

/** Overwrites the logits with their gradient, (softmax − one-hot) · weight. The weight is [1], or else [rows, 1]. */
export function logitGradientKernel(
  { rows, firstId, ids }: LogitBlock,
  tuning: Tuning,
  weighsEachRow = false,
): Kernel<"logits" | "targets" | "softmax" | "weight"> {
  return {
    name: "cross-entropy-dlogits",
    buffers: {
      logits: "update quads",
      targets: "read ints",
      softmax: "read quads",
      weight: weighsEachRow ? "read quads" : "read floats",
    },
    sizes: { first_id: firstId, ids, quads: quadsIn(ids) },
    grid: rowGrid(tuning, rows, quadsIn(ids)),
    code: () => /* wgsl */ `
      // One task owns one row.
      fn run(row: u32) {
        let start = row * params.quads;
        let id = load_targets(row);
        let weight = select(${weighsEachRow ? "load_weight(row).x" : "load_weight(0)"}, 0.0, id == NONE);
        let softmax = load_softmax(row);
        for (var quad = lane; quad < params.quads; quad += THREADS_PER_TASK) {
          let p = exp(min(load_logits(start + quad) - softmax.x, vec4f(0))) / softmax.y;
          let is_target = params.first_id + columns_of(quad) == vec4u(id);
          store_logits(start + quad, trim(weight * (p - vec4f(is_target)), quad, params.ids));
        }
      }`,
    flops: 5 * rows * ids,
  };
}

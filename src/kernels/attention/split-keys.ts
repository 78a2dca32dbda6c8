/**
 * Flash-Decoding: attention that is split over the keys. A new token has just one query for each head, which is far too
 * little work to occupy a GPU, however long the KV cache is. So each query's keys are split into ranges, a workgroup
 * attends to each range, and a second kernel merges the results by their log-sum-exps (see splits.ts):
 *
 *   KV cache    [ keys 0–63 ][ keys 64–127 ][ keys 128–191 ]
 *   workgroup     out₀, lse₀    out₁, lse₁     out₂, lse₂      →  merge  →  out
 *
 * Dao, Haziza, Massa and Sizov 2023, "Flash-Decoding for long-context inference", a post on the PyTorch blog.
 */

import { ceilDiv } from "../../util/math.ts";
import { type Grid, type Kernel, oneWorkgroupEach } from "../kernel.ts";
import { reduction } from "../rows.ts";
import { ifBiased } from "./bias.ts";
import { ifDropping } from "./dropout.ts";
import { type ForwardBuffer, forwardBuffers } from "./forward.ts";
import { flashKernel } from "./shared.ts";
import { type AttentionSpec, MAX_HEAD_DIM } from "./spec.ts";
import { NO_SPLITS } from "./splits.ts";

/** A workgroup has one thread for each quad of the widest value. */
const THREADS = MAX_HEAD_DIM / 4;
/** The merge takes a query's splits one after another, so there should not be many. */
const MAX_SPLITS = 128;

export function keySplitsFor({ keyLength, slidingWindow }: AttentionSpec): number {
  return Math.min(ceilDiv(Math.min(slidingWindow || keyLength, keyLength), THREADS), MAX_SPLITS);
}

/** `out` is [splits · queries · heads, valueDim], and `lse` has an entry for each of its rows. */
export function splitKeysKernel(spec: AttentionSpec, splits: number): Kernel<ForwardBuffer> {
  const grid = oneWorkgroupEach(spec.sequences * spec.queryLength * spec.heads * splits, THREADS);
  const body = { grid, sizes: { splits }, code: () => splitKeysCode(spec, grid) };
  const variant = { name: "split-keys", body: () => body };
  const allKeys = { start: 0, end: spec.keyLength };
  return { ...flashKernel("forward", spec, variant, allKeys, NO_SPLITS), buffers: forwardBuffers(spec) };
}

function splitKeysCode(spec: AttentionSpec, grid: Grid): string {
  return /* wgsl */ `
    ${reduction(grid, "max")}
    ${reduction(grid, "sum")}

    // A value needs only VALUE_QUADS threads, so the workgroup forms several sets of them, which take the keys in turn.
    const SETS = THREADS_PER_TASK / VALUE_QUADS;
    var<workgroup> weights: array<f32, THREADS_PER_TASK>;
    var<workgroup> set_sums: array<vec4f, THREADS_PER_TASK>;

    // A workgroup owns one split of the keys that one head of one query sees.
    fn run(task: u32) {
      let rows = params.tasks / params.splits;
      let query = task % rows / params.heads;
      let head = task % params.heads;
      let kv_head = kv_head_of(head);
      // The splits divide only the keys that are visible now, so a half-empty KV cache costs half.
      let range = range_of(query);
      let length = ceil_div(range.y - range.x, params.splits);
      let first = range.x + task / rows * length;
      let end = min(first + length, range.y);
      var max_score = FLOOR;
      var thread_sum_exp = 0.0;
      var out = vec4f(0);

      for (var block = first; block < end; block += THREADS_PER_TASK) {
        // First each thread scores one key, and the online softmax takes them all at once.
        let key = min(block + lane, end - 1);
        var products = vec4f(0);
        for (var quad = 0u; quad < QUADS; quad++) {
          products += load_q(q_start(query, head) + quad) * load_kv(k_start(key, kv_head) + quad);
        }
        let score = params.scale * sum4(products)${ifBiased(spec, " + bias_of(query, range, key, head)")};
        let new_max = max(max_score, reduce_max(score));
        let rescale = exp(max_score - new_max);
        let weight = select(0.0, exp(score - new_max), block + lane < end);
        max_score = new_max;
        thread_sum_exp = thread_sum_exp * rescale + weight;
        weights[lane] = weight${ifDropping(spec, " * kept(load_row_keys(task % rows), key)")};
        workgroupBarrier();

        // Then each thread sums one quad of the values.
        out *= rescale;
        for (var index = lane / VALUE_QUADS; index < min(THREADS_PER_TASK, end - block); index += SETS) {
          out += weights[index] * load_kv(v_start(block + index, kv_head) + lane % VALUE_QUADS);
        }
      }

      set_sums[lane] = out;
      // The highest score has the weight 1, so the max matters only if no key was seen.
      let sum_exp = max(reduce_sum(thread_sum_exp), 1);
      if (lane < VALUE_QUADS) {
        for (var other = 1u; other < SETS; other++) { out += set_sums[other * VALUE_QUADS + lane]; }
        store_out(task * VALUE_QUADS + lane, out / sum_exp);
      }
      if (lane == 0) { store_lse(task, max_score + log(sum_exp)); }
    }`;
}

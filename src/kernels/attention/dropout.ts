/**
 * Dropout on attention's probabilities. FlashAttention stores no probability, and so can store no mask either. Instead
 * each kernel hashes the mask afresh, as dropout/kernel.ts does, from a key for each head of each query and the index
 * of the key token. With m = 1 / (1 − rate) where a probability is kept, and 0 where it is not:
 *
 *   out = Σ p · m · v        d_v = Σ p · m · d_out        d_score = p · (m · (d_out · v) − delta)
 *
 * The softmax's own sum takes every probability, dropped or not, and delta is still d_out · out.
 *
 * Dao et al. 2022, "FlashAttention: Fast and Memory-Efficient Exact Attention with IO-Awareness", arXiv:2205.14135,
 * appendix B.
 */
import { MIX } from "../dropout/hash.ts";
import { type Kernel, oneThreadEach } from "../kernel.ts";
import type { AttentionSpec, SequenceShard } from "./spec.ts";

/** WGSL that only a kernel with dropout has, and what any other has in its place. */
export function ifDropping({ dropout }: AttentionSpec, code: string, otherwise = ""): string {
  return dropout ? code : otherwise;
}

/**
 * A mask must not depend on the layout, so tokens are counted in the whole sequence. Under context parallelism a rank
 * holds two chunks of it, one from either end (see parallel/context/context.ts).
 */
function shardSizes(length: number, { index, size }: SequenceShard = { index: 0, size: 1 }): Record<string, number> {
  const chunk = Math.floor(length / 2);
  return { held_length: length, early_start: index * chunk, late_start: (2 * size - 1 - index) * chunk };
}

const INDEX_IN_SEQUENCE = /* wgsl */ `${MIX}

  fn index_in_sequence(tokens: vec4u) -> vec4u {
    let held = tokens % params.held_length;
    let chunk = params.held_length / 2;
    return select(params.late_start + held - chunk, params.early_start + held, held < vec4u(chunk));
  }`;

/** What dropout adds to one of FlashAttention's kernels. */
export function dropoutParts({
  dropout,
  keyLength,
}: AttentionSpec): Pick<Kernel, "sizes" | "scalars"> & { code: string } {
  if (!dropout) return { sizes: {}, code: "" };
  return {
    sizes: { ...shardSizes(keyLength, dropout.keyShard), threshold: Math.floor(dropout.rate * 2 ** 32) },
    scalars: { kept_factor: 1 / (1 - dropout.rate) },
    code: /* wgsl */ `${INDEX_IN_SEQUENCE}

      // The m of four pairs of a query's head and a key token, and of one pair.
      fn kept4(row_keys: vec4u, keys: vec4u) -> vec4f {
        let is_kept = mix_bits(row_keys ^ mix_bits(index_in_sequence(keys))) >= vec4u(params.threshold);
        return select(vec4f(0), vec4f(params.kept_factor), is_kept);
      }
      fn kept(row_key: u32, key: u32) -> f32 { return kept4(vec4u(row_key), vec4u(key)).x; }`,
  };
}

/** Where some queries lie in the whole model's attention. */
export interface RowPlaces {
  /** Makes this attention's masks differ from another's over the same sequences. */
  key: number;
  /** The number of the first query head, if a rank has only some. */
  firstHead: number;
  queryShard?: SequenceShard;
}

/**
 * Gives each head of each query its random key. A key has 24 bits, so that an f32 holds it exactly. The backward kernels
 * have no buffer to spare, and find it beside the query's log-sum-exp.
 */
export function rowKeysKernel(
  { sequences, queryLength, heads }: AttentionSpec,
  { key, firstHead, queryShard }: RowPlaces,
): Kernel<"sequence_keys" | "row_keys"> {
  return {
    name: "attention-row-keys",
    buffers: { sequence_keys: "read ints", row_keys: "write ints" },
    sizes: { key, heads, first_head: firstHead, ...shardSizes(queryLength, queryShard) },
    grid: oneThreadEach(sequences * queryLength * heads),
    code: () => /* wgsl */ `${INDEX_IN_SEQUENCE}

      // One invocation owns one head of one query.
      fn run(row: u32) {
        let query = row / params.heads;
        let sequence_key = vec4u(load_sequence_keys(query / params.held_length));
        let query_key = mix_bits(sequence_key ^ mix_bits(params.key + index_in_sequence(vec4u(query))));
        store_row_keys(row, mix_bits(query_key + params.first_head + row % params.heads).x >> 8);
      }`,
    flops: 0,
  };
}

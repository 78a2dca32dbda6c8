/** What every FlashAttention kernel shares: its name, sizes and cost, and the WGSL for addresses and the mask. */
import type { Kernel } from "../kernel.ts";
import { biasFunctions, biasSizes } from "./bias.ts";
import { dropoutParts } from "./dropout.ts";
import { type OperandBuffer, operandBuffers, scaledOperandsOf, unscaling } from "./scaled.ts";
import type { AttentionSpec, FlashKernel, FlashVariant, OuterLoop, Splits, Window } from "./spec.ts";
import { valueDimOf } from "./spec.ts";

export type InputBuffer = OperandBuffer<"q" | "kv"> | "ranges" | "bias";

export function inputBuffers({ biasReach, isScaled }: AttentionSpec): Kernel<InputBuffer>["buffers"] {
  return { ...operandBuffers(isScaled, "q", "kv"), ranges: "read ints", bias: biasReach ? "read quads" : undefined };
}

/**
 * For each pair of a query and a key, a kernel takes this many products over a key's size, and over a value's.
 * "forward" has the score and the output. "dq" has the score, d_q and d_p. "dkv" has the score, d_k, d_p and d_v.
 */
const PRODUCTS: Record<FlashKernel, [ofKeys: number, ofValues: number]> = { forward: [1, 1], dq: [2, 1], dkv: [2, 2] };

/** All of a kernel but its buffers. The inner loop covers the rows in `window`. */
export function flashKernel(
  kernel: FlashKernel,
  spec: AttentionSpec,
  variant: Pick<FlashVariant, "name" | "body">,
  window: Window,
  splits: Splits,
): Omit<Kernel, "buffers"> {
  const { sequences, queryLength, keyLength, heads, kvHeads, headDim, valueDim = headDim, scale } = spec;
  const outer = outerLoopOf(kernel, spec, splits);
  const innerLength = kernel === "dkv" ? queryLength : keyLength;
  const { grid, sizes, code } = variant.body(kernel, spec, outer);
  const pairs = (visiblePairs(spec) * (window.end - window.start)) / innerLength;
  const [ofKeys, ofValues] = PRODUCTS[kernel];
  const { prologue, loads } = unscaling(scaledOperandsOf(kernel, spec));
  const dropout = dropoutParts(spec);
  return {
    name: `attention${kernel === "forward" ? "" : `-${kernel}`}/${variant.name}`,
    costClass: kernel === "forward" ? "attention" : "attention backward",
    sizes: {
      heads,
      kv_heads: kvHeads,
      outer_heads: outer.heads,
      outer_length: outer.length,
      inner_length: innerLength,
      window_start: window.start,
      window_end: window.end,
      ...biasSizes(spec),
      ...dropout.sizes,
      ...(kernel === "dkv" && { kv_quads: (sequences * keyLength * kvHeads * (headDim + valueDim)) / 4 }),
      ...sizes,
    },
    scalars: { scale, ...dropout.scalars },
    grid,
    prologue,
    code: () => loads + sharedCode(kernel, spec) + dropout.code + (kernel === "dkv" ? HEAD_SPLITS : "") + code(),
    flops: 2 * pairs * (ofKeys * headDim + ofValues * valueDim),
  };
}

export function outerLoopOf(kernel: FlashKernel, spec: AttentionSpec, splits: Splits): OuterLoop {
  const { sequences, queryLength, keyLength, heads, kvHeads } = spec;
  const outer =
    kernel === "dkv" ? { length: keyLength, heads: kvHeads * splits.heads } : { length: queryLength, heads };
  return { sequences, ...outer, innerSplits: splits.inner };
}

/** Counts the pairs in which the query sees the key, over all heads, as if each sequence were a single document. */
export function visiblePairs(spec: AttentionSpec): number {
  const { sequences, queryLength, keyLength, heads, causal, slidingWindow } = spec;
  const width = Math.min(slidingWindow || keyLength, keyLength);
  // A causal mask hides a triangle of the pairs. It is tiny for a few queries at the end of a KV cache.
  const hidden = causal ? (Math.min(queryLength, width) * width) / 2 : 0;
  return sequences * heads * (queryLength * width - hidden);
}

function sharedCode(kernel: FlashKernel, spec: AttentionSpec): string {
  return /* wgsl */ `
    const QUADS = ${spec.headDim / 4}u; // The quads in one head of a query or a key.
    const VALUE_QUADS = ${valueDimOf(spec) / 4}u;
    const KV_QUADS = QUADS + VALUE_QUADS;

    // The index of the quad at which one head of one token starts. A gradient is laid out as its tensor is.
    fn q_start(token: u32, head: u32) -> u32 { return (token * params.heads + head) * QUADS; }
    fn out_start(token: u32, head: u32) -> u32 { return (token * params.heads + head) * VALUE_QUADS; }
    fn k_start(token: u32, kv_head: u32) -> u32 { return token * params.kv_heads * KV_QUADS + kv_head * QUADS; }
    fn v_start(token: u32, kv_head: u32) -> u32 { return k_start(token, params.kv_heads) + kv_head * VALUE_QUADS; }

    // In grouped-query attention (GQA), several query heads share each head of keys and values.
    fn kv_head_of(head: u32) -> u32 { return head / (params.heads / params.kv_heads); }

    // The mask. A token of the outer loop is paired with the inner loop's tokens from x up to, but not including, y.
    fn range_of(token: u32) -> vec2u {
      let sequence_start = token / params.outer_length * params.inner_length;
      return sequence_start + vec2u(load_ranges(2 * token), load_ranges(2 * token + 1));
    }

    // The part of such a range that this launch covers.
    fn in_window(token: u32, range: vec2u) -> vec2u {
      let sequence_start = token / params.outer_length * params.inner_length;
      return clamp(range, vec2u(sequence_start + params.window_start), vec2u(sequence_start + params.window_end));
    }
    ${biasFunctions(kernel, spec)}`;
}

const HEAD_SPLITS = /* wgsl */ `

  // Under GQA, a key's gradient is a sum over the query heads that share the key. A task sums over some of those heads,
  // into the copy of d_kv that begins at start. See splits.ts.
  struct HeadSplit { kv_head: u32, first_head: u32, end_head: u32, start: u32 }

  fn head_split(index: u32) -> HeadSplit {
    let splits = params.outer_heads / params.kv_heads;
    let count = params.heads / params.outer_heads;
    return HeadSplit(index / splits, index * count, (index + 1) * count, index % splits * params.kv_quads);
  }`;

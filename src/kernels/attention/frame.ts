/** What every variant of attention shares: the sizes, the cost, and WGSL that finds a row in the buffers. */
import { biasFunctions, biasSizes } from "./bias.ts";
import { type AttentionSpec, type FlashKernel, type OwnSide, type Parts, valueDimOf, type Window } from "./spec.ts";

export function ownSideOf(kernel: FlashKernel, spec: AttentionSpec, parts: Parts): OwnSide {
  const { sequences, queryLength, keyLength, heads, kvHeads } = spec;
  const own = kernel === "dkv" ? { length: keyLength, heads: kvHeads * parts.heads } : { length: queryLength, heads };
  return { sequences, ...own, sweepParts: parts.sweep };
}

export function frameSizes(
  kernel: FlashKernel,
  spec: AttentionSpec,
  own: OwnSide,
  window: Window,
): Record<string, number> {
  return {
    heads: spec.heads,
    kv_heads: spec.kvHeads,
    own_heads: own.heads,
    own_length: own.length,
    other_length: kernel === "dkv" ? spec.queryLength : spec.keyLength,
    window_start: window.start,
    window_end: window.end,
    ...biasSizes(spec),
  };
}

/** The pairs of a query and a key that see each other, over all heads, if each sequence is a single document. */
export function visiblePairs(spec: AttentionSpec): number {
  const { sequences, queryLength, keyLength, heads, causal, slidingWindow } = spec;
  const width = Math.min(slidingWindow || keyLength, keyLength);
  // A causal mask hides a triangle of the band. A few queries at the end of a KV cache see all of theirs.
  const hidden = causal ? (Math.min(queryLength, width) * width) / 2 : 0;
  return sequences * heads * (queryLength * width - hidden);
}

export function frameCode(kernel: FlashKernel, spec: AttentionSpec): string {
  return /* wgsl */ `
    const QUADS = ${spec.headDim / 4}u; // in a query or a key
    const VALUE_QUADS = ${valueDimOf(spec) / 4}u;

    // Where one head of one token starts. A gradient is laid out as its tensor is.
    fn q_start(token: u32, head: u32) -> u32 { return (token * params.heads + head) * QUADS; }
    fn out_start(token: u32, head: u32) -> u32 { return (token * params.heads + head) * VALUE_QUADS; }
    fn k_start(token: u32, kv_head: u32) -> u32 { return token * params.kv_heads * (QUADS + VALUE_QUADS) + kv_head * QUADS; }
    fn v_start(token: u32, kv_head: u32) -> u32 { return k_start(token, params.kv_heads) + kv_head * VALUE_QUADS; }

    // In grouped-query attention (GQA), several query heads share each head of keys and values.
    fn kv_head_of(head: u32) -> u32 { return head / (params.heads / params.kv_heads); }

    // The mask: one of our tokens sees the other side's from x up to, but not including, y.
    fn range_of(token: u32) -> vec2u {
      let sequence_start = token / params.own_length * params.other_length;
      return sequence_start + vec2u(load_spans(2 * token), load_spans(2 * token + 1));
    }

    // The part of such a range that this launch covers.
    fn in_window(token: u32, range: vec2u) -> vec2u {
      let sequence_start = token / params.own_length * params.other_length;
      return clamp(range, vec2u(sequence_start + params.window_start), vec2u(sequence_start + params.window_end));
    }
    ${biasFunctions(kernel, spec)}`;
}

/**
 * What attention is asked to do, and how a variant is described. For each head, out = softmax(scale · q · kᵀ) · v, over
 * the keys that the mask lets each query see. Read the files in this order:
 *
 *   reference.ts                  the definition, in float64
 *   unfused.ts                    the definition as kernels, which store every score
 *   forward.ts, backward.ts       FlashAttention, which stores none
 *   plain.ts                      FlashAttention in ordinary loops
 *   tiled.ts, tile-products.ts    the same for GPUs, and registers.ts for CPUs
 *   splits.ts, split-keys.ts      more threads where there are few queries, as in decoding
 *   key-ranges.ts, bias.ts        the mask, and T5's position bias
 *   dropout.ts, scaled.ts         dropout on the probabilities, and operands in fp8
 *
 * In grouped-query attention (GQA), several query heads share one head of keys and values. That shrinks the KV cache,
 * which decoding must read for every token, and costs little quality. With `heads` 8 and `kvHeads` 2:
 *
 *   query head       0 1 2 3   4 5 6 7
 *   key/value head      0         1
 *
 * With `kvHeads` equal to `heads` it is ordinary multi-head attention, and with 1 it is multi-query attention.
 *
 * Vaswani et al. 2017, "Attention Is All You Need", arXiv:1706.03762.
 * Ainslie et al. 2023, "GQA: Training Generalized Multi-Query Transformer Models from Multi-Head Checkpoints",
 * arXiv:2305.13245.
 */
import type { Kernel } from "../kernel.ts";
import type { Variant } from "../tuning.ts";

export const MAX_HEAD_DIM = 256;

/**
 * Attention over `sequences` sequences that lie end to end:
 *   q       [sequences · queryLength, heads · headDim]
 *   kv      [sequences · keyLength, kvHeads · (headDim + valueDim)]   all the key heads, then all the value heads
 *   out     [sequences · queryLength, heads · valueDim]
 *   lse     [sequences · queryLength · heads]                         the log-sum-exp of each query's scores
 *   bias    [2 · biasReach + 1, heads]                                see bias.ts
 */
export interface AttentionSpec {
  sequences: number;
  queryLength: number;
  keyLength: number;
  heads: number;
  kvHeads: number;
  /** The size of a query and of a key: a multiple of 4, up to MAX_HEAD_DIM. */
  headDim: number;
  /** The size of a value, if it is not `headDim`. */
  valueDim?: number;
  scale: number;
  causal: boolean;
  /** The most keys that a query sees, if there is a limit. The mask enforces it. Here it only estimates the work. */
  slidingWindow?: number;
  /** Gives the scores a position bias, which stops changing once a key is this far from its query. See bias.ts. */
  biasReach?: number;
  /** Whether the operands are stored in fp8, under a scale. See scaled.ts. */
  isScaled?: boolean;
  /** The share of the probabilities that dropout zeroes, and where the keys lie in their sequences. See dropout.ts. */
  dropout?: { rate: number; keyShard?: SequenceShard };
}

/** Which of the `size` context-parallel shards of each sequence some tokens are. */
export interface SequenceShard {
  index: number;
  size: number;
}

/**
 * FlashAttention's three kernels, for the output, for the queries' gradient, and for the keys' and values' gradient.
 */
export type FlashKernel = "forward" | "dq" | "dkv";

/** The part of a kernel that a variant writes. shared.ts adds the rest, which is the same for all variants. */
interface KernelBody extends Pick<Kernel, "grid" | "code"> {
  sizes?: Kernel["sizes"];
}

/**
 * Each kernel is two nested loops. The outer loop is spread over the tasks, and each task runs the inner loop:
 *
 *   kernel           outer loop   inner loop
 *   forward and dq   queries      the keys that a query sees
 *   dkv              keys         the queries that see a key
 *
 * This describes the outer loop. In "dkv", `heads` counts each key head once for each split of its query heads.
 */
export interface OuterLoop {
  sequences: number;
  length: number;
  heads: number;
  /** See `Splits.inner`. */
  innerSplits: number;
}

/** Into how many pieces a kernel splits each row's sum, in order to have more tasks. See splits.ts. */
export interface Splits {
  /** The splits of the query heads that share a key head. Only "dkv" has more than one. */
  heads: number;
  /** The splits of the inner loop. Only a variant for GPUs is given more than one. */
  inner: number;
}

/** A variant that has all three kernels. */
export interface FlashVariant extends Variant {
  /** What the variant is written for. The one for readers is never the fastest. */
  suits: "readers" | "cpu" | "gpu";
  body(kernel: FlashKernel, spec: AttentionSpec, outer: OuterLoop): KernelBody;
  /** The loop passes that an invocation makes for each inner row, to within a factor of three. See LOOP_BUDGET. */
  passesPerRow(spec: AttentionSpec): number;
}

/** A variant that suits "decoding" is for a few queries, and has only a forward pass. See split-keys.ts. */
export type AttentionVariant = FlashVariant | (Variant & { suits: "decoding" });

/**
 * The rows of the inner loop that one launch covers, counted within a sequence. A very long sequence takes several
 * launches, so that no loop exceeds LOOP_BUDGET. This has nothing to do with a sliding window.
 */
export interface Window {
  start: number;
  end: number;
}

/** With more queries than this, it is faster for a tile of queries to share each key than to split up the keys. */
const FEW_QUERIES = 4;

export function isDecoding({ queryLength }: AttentionSpec): boolean {
  return queryLength <= FEW_QUERIES;
}

export function coversAttention({ suits }: AttentionVariant, spec: AttentionSpec): boolean {
  return suits !== "decoding" || isDecoding(spec);
}

export function valueDimOf({ headDim, valueDim = headDim }: AttentionSpec): number {
  return valueDim;
}

/** The quads in a key or a value, whichever is longer. */
export function widestQuads(spec: AttentionSpec): number {
  return Math.max(spec.headDim, valueDimOf(spec)) / 4;
}

/** A label such as "1x512x512, 9/3 heads of 64, causal". Profiles show it, and the tuner pins winners under it. */
export function attentionShape(spec: AttentionSpec): string {
  const { sequences, queryLength, keyLength, heads, kvHeads, headDim, causal } = spec;
  const size = valueDimOf(spec) === headDim ? headDim : `${headDim}/${valueDimOf(spec)}`;
  return `${sequences}x${queryLength}x${keyLength}, ${heads}/${kvHeads} heads of ${size}${causal ? ", causal" : ""}`;
}

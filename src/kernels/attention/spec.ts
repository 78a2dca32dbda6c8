import type { Rung } from "../tuning.ts";

/**
 * Attention over `sequences` sequences that lie end to end:
 *   q, out  [sequences · queryLength, heads · headDim]
 *   kv      [sequences · keyLength, 2 · kvHeads · headDim]   all the key heads, then all the value heads
 *   lse     [sequences · queryLength · heads]                the log-sum-exp of each query's scores
 *   bias    [2 · biasReach + 1, heads]                       see bias.ts
 */
export interface AttentionSpec {
  sequences: number;
  queryLength: number;
  keyLength: number;
  heads: number;
  kvHeads: number;
  /** A multiple of 4, up to 128. */
  headDim: number;
  scale: number;
  causal: boolean;
  /** Gives the scores a bias, which is the same for all keys that are this far from their query, or further. */
  biasReach?: number;
}

export interface AttentionVariant extends Rung {
  /** The rows that one invocation keeps in registers: queries, or keys in the kernel for their gradient. */
  rows: number;
  /** Whether a workgroup fetches the other side's rows once, into workgroup memory. */
  staged: boolean;
}

/** The rows of the other side, counted within a sequence, that one launch covers. */
export interface Window {
  start: number;
  end: number;
}

/** Such as "1x512x512, 9/3 heads of 64, causal". A profile shows it, and the tuner pins its winners under it. */
export function attentionShape(spec: AttentionSpec): string {
  const { sequences, queryLength, keyLength, heads, kvHeads, headDim, causal } = spec;
  return `${sequences}x${queryLength}x${keyLength}, ${heads}/${kvHeads} heads of ${headDim}${causal ? ", causal" : ""}`;
}

/** A decoder's self-attention block, with RoPE and grouped-query attention (GQA), and what it needs of a batch. */
import type { Mask } from "../../graph/ops/attention.ts";
import { splitHeads } from "../../graph/ops/heads.ts";
import { rope } from "../../graph/ops/rope.ts";
import { type Rotary, rotaryTable } from "../../graph/ops/rotary-table.ts";
import type { Scope } from "../../graph/scope.ts";
import { type Tensor, widthOf } from "../../graph/tensor.ts";
import { oncePerTrace } from "../../graph/trace.ts";
import type { RopeScaling } from "../../kernels/rope/scaling.ts";
import type { BatchShape } from "../architecture.ts";
import { qkvProjection } from "../transformer.ts";
import { type DecoderConfig, residualStd } from "./config.ts";

/** What a decoder needs of a micro-batch. tasks/causal-lm.ts makes it. */
export interface CausalBatch {
  shape: BatchShape;
  /** The token ids, [tokens]. Sequences lie end to end. */
  tokens: Tensor;
  /** Which document of its sequence each token belongs to, [tokens]. */
  segments: Tensor;
  /** The causal mask, which also keeps packed documents apart. */
  mask: Mask;
}

export interface TokenBatch extends CausalBatch {
  /** RoPE's table of rotations, and each token's position in it. */
  rotary: Rotary;
}

/** An attention or feed-forward block: [tokens, hidden] → [tokens, hidden]. */
export type Block = (x: Tensor, batch: TokenBatch) => Tensor;

interface AttentionOptions {
  /** Multiplies the scores. The default is 1 / √headDim. */
  scale?: number;
  /** Whether QK-norm multiplies by 1 + its gain. */
  isZeroCentred?: boolean;
}

export function selfAttention(scope: Scope, config: DecoderConfig, options: AttentionOptions = {}): Block {
  const { hidden, heads, kvHeads, headDim } = config;
  const { scale = headDim ** -0.5, isZeroCentred = false } = options;
  const project = qkvProjection(scope, config, config.qkvBias);
  const normalize = config.qkNorm ? qkNorm(scope, config, Number(isZeroCentred)) : (qkv: Tensor) => qkv;
  const attend = scope.attention();
  const merge = scope.linear({ from: heads * headDim, to: { o_proj: hidden }, std: residualStd(config) });
  return (x, { rotary, mask }) => {
    // RoPE rotates pairs of a query's or key's values by an angle that grows with its position, so that a score depends
    // on the distance between two tokens. q is [tokens, heads · headDim], and kv is [tokens, 2 · kvHeads · headDim],
    // with the keys before the values.
    const { q, kv } = rope(normalize(project(x)), rotary, heads / kvHeads);
    return merge(attend({ q, kv, mask, headDim, scale }));
  };
}

/**
 * Normalises each query head and key head of [tokens, q | k | v]. All the query heads share one gain, as do the keys.
 * Henry et al. 2020, "Query-Key Normalization for Transformers", arXiv:2010.04245.
 */
function qkNorm(scope: Scope, config: DecoderConfig, gainOffset: number): (qkv: Tensor) => Tensor {
  const { heads, kvHeads, headDim, normEps: eps } = config;
  const [q, k] = ["q_norm", "k_norm"].map((name) => ({
    gain: scope.at(name).vector("weight", headDim, 1 - gainOffset),
    eps,
    gainOffset,
  }));
  return (qkv) => {
    // The number of key heads comes from the width, since under tensor parallelism a rank has only some.
    const keys = widthOf(qkv) / headDim / (heads / kvHeads + 2);
    const runs = [{ heads: (keys * heads) / kvHeads, norm: q }, { heads: keys, norm: k }, { heads: keys }];
    return splitHeads(qkv, headDim, [runs])[0];
  };
}

/** RoPE for a layer that does not use the batch's own table. Layers that ask for the same one share it. */
export function otherRotary(
  { shape, rotary }: TokenBatch,
  width: number,
  theta: number,
  scaling?: RopeScaling,
): Rotary {
  const name = `the RoPE table of ${width} at ${theta}, ${scaling?.ropeScaling}`;
  return { ...rotary, table: oncePerTrace(name, () => rotaryTable(shape.positions, width, theta, scaling)) };
}

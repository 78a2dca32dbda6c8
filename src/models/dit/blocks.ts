/** The three residual branches of a DiT's layer: self-attention, cross-attention and the feed-forward block. */
import { gelu, swiglu } from "../../graph/ops/activation.ts";
import type { Mask } from "../../graph/ops/attention.ts";
import { type HeadRun, splitHeads } from "../../graph/ops/heads.ts";
import { routeByExpertChoice } from "../../graph/ops/moe.ts";
import { rope } from "../../graph/ops/rope.ts";
import type { Scope } from "../../graph/scope.ts";
import { type Tensor, widthOf } from "../../graph/tensor.ts";
import { gatedMlp, qkvProjection } from "../transformer.ts";
import type { ClipBatch } from "./batch.ts";
import type { DitConfig } from "./config.ts";

/** [tokens, hidden] → [tokens, hidden]. `text` is the embedded captions, [text tokens, textDim]. */
export type Branch = (x: Tensor, batch: ClipBatch, text: Tensor) => Tensor;

export function selfAttention(scope: Scope, config: DitConfig): Branch {
  const { heads, kvHeads, headDim } = config;
  const project = qkvProjection(scope, config);
  const { queries, keysAndValues, attend } = attentionCore(scope, config);
  return (x, { self, rotary }) => {
    const qkv = project(x);
    // The number of key and value heads comes from the width, since under tensor parallelism a rank has only some.
    const groups = widthOf(qkv) / headDim / (heads / kvHeads + 2);
    const runs = [queries((groups * heads) / kvHeads), keysAndValues(groups)];
    if (rotary) {
      const [normed] = splitHeads(qkv, headDim, [runs.flat()]);
      const { q, kv } = rope(normed, rotary, heads / kvHeads);
      return attend(q, kv, self);
    }
    const [q, kv] = splitHeads(qkv, headDim, runs);
    return attend(q, kv, self);
  };
}

/** The queries come from the patches, and the keys and values from the caption. */
export function crossAttention(scope: Scope, config: DitConfig): Branch {
  const { variant, hidden, heads, kvHeads, headDim, textDim, initStd } = config;
  const projectPatches = scope.linear({ from: hidden, to: { q_proj: heads * headDim }, std: initStd });
  const kvWidth = kvHeads * headDim;
  const projectText = scope.linear({ from: textDim, to: { text_k_proj: kvWidth, text_v_proj: kvWidth }, std: initStd });
  const { queries, keysAndValues, attend } = attentionCore(scope, config);
  return (x, { cross }, text) => {
    const [q, kv] = [projectPatches(x), projectText(text)]; // q has a row for each patch, and kv for each text token.
    if (variant === "llama") return attend(q, kv, cross);
    const [normedQ] = splitHeads(q, headDim, [queries(widthOf(q) / headDim)]);
    const [normedKv] = splitHeads(kv, headDim, [keysAndValues(widthOf(kv) / headDim / 2)]);
    return attend(normedQ, normedKv, cross);
  };
}

/** What the two kinds of attention share. The first two members tell `splitHeads` which heads to normalise. */
interface AttentionCore {
  queries(heads: number): HeadRun[];
  keysAndValues(heads: number): HeadRun[];
  attend(q: Tensor, kv: Tensor, mask: Mask): Tensor;
}

/**
 * The plain DiT has QK-norm: an RMSNorm on each head's queries and keys, which bounds the scores and steadies training.
 */
function attentionCore(scope: Scope, { variant, hidden, heads, headDim, initStd }: DitConfig): AttentionCore {
  const [qNorm, kNorm] = ["q_norm", "k_norm"].map((name) =>
    variant === "plain" ? { gain: scope.at(name).vector("weight", headDim, 1), eps: 1e-6 } : undefined,
  );
  const attention = scope.attention();
  const merge = scope.linear({ from: heads * headDim, to: { o_proj: hidden }, std: initStd });
  return {
    queries: (count) => [{ heads: count, norm: qNorm }],
    keysAndValues: (count) => [{ heads: count, norm: kNorm }, { heads: count }],
    attend: (q, kv, mask) => merge(attention({ q, kv, mask, headDim, scale: headDim ** -0.5 })),
  };
}

export function feedForward(layer: Scope, config: DitConfig): Branch {
  if (config.experts > 0) return expertChoice(layer.at("moe"), config);
  return (config.variant === "llama" ? gatedMlp : geluMlp)(layer.at("mlp"), config);
}

function geluMlp(scope: Scope, { hidden, ffn, initStd }: DitConfig): Branch {
  const expand = scope.linear({ from: hidden, to: { up_proj: ffn }, std: initStd });
  const contract = scope.linear({ from: ffn, to: { down_proj: hidden }, std: initStd });
  return (x) => contract(gelu(expand(x), "tanh"));
}

/**
 * A mixture of experts with expert-choice routing. In Mixtral each token picks its experts, and here each expert picks
 * its tokens. So the load is even without a balance loss, and a hard patch may get many experts while an easy one gets
 * none. A causal model could not do this, since the choice looks at the whole sample.
 * Zhou et al. 2022, "Mixture-of-Experts with Expert Choice Routing", arXiv:2202.09368.
 */
function expertChoice(scope: Scope, { hidden, ffn, experts, capacity, initStd: std }: DitConfig): Branch {
  const router = scope.linear({ from: hidden, to: { router: experts }, std });
  const mix = scope.mixture(experts, (ids) => {
    const expand = scope.at("experts").expertLinear(ids, { from: hidden, to: { gate_proj: ffn, up_proj: ffn }, std });
    const contract = scope.at("experts").expertLinear(ids, { from: ffn, to: { down_proj: hidden }, std });
    return (rows, offsets) => contract(swiglu(expand(rows, offsets)), offsets);
  });
  return (x, { shape, wholeSamples }) =>
    mix(x, (tokens) =>
      routeByExpertChoice(router(tokens), {
        samples: wholeSamples as Mask,
        perSequence: shape.samples,
        capacity,
        gather: (rows) => scope.wholeSequences(rows, shape.sequences),
      }),
    );
}

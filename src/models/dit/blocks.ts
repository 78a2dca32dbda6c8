/** The branches of a DiT's layer. Each is [tokens, hidden] → [tokens, hidden]. */
import { gelu, swiglu } from "../../graph/ops/activation.ts";
import type { Mask } from "../../graph/ops/attention.ts";
import { type HeadRun, splitHeads } from "../../graph/ops/heads.ts";
import { routeByExpertChoice } from "../../graph/ops/moe.ts";
import type { Scope } from "../../graph/scope.ts";
import { type Tensor, widthOf } from "../../graph/tensor.ts";
import { gatedMlp } from "../transformer.ts";
import type { ClipBatch } from "./batch.ts";
import type { DitConfig } from "./config.ts";

export type Branch = (x: Tensor, batch: ClipBatch, text: Tensor) => Tensor;

export function selfAttention(scope: Scope, config: DitConfig): Branch {
  const { hidden, heads, kvHeads, headDim, initStd } = config;
  const project = scope.linear({
    from: hidden,
    to: { q_proj: heads * headDim, k_proj: kvHeads * headDim, v_proj: kvHeads * headDim },
    std: initStd,
  });
  const { queries, keysAndValues, attend } = attentionCore(scope, config);
  return (x, { self }) => {
    const qkv = project(x);
    const groups = widthOf(qkv) / headDim / (heads / kvHeads + 2); // The width may be one shard's.
    const [q, kv] = splitHeads(qkv, headDim, [queries((groups * heads) / kvHeads), keysAndValues(groups)]);
    return attend(q, kv, self);
  };
}

export function crossAttention(scope: Scope, config: DitConfig): Branch {
  const { variant, hidden, heads, kvHeads, headDim, textDim, initStd } = config;
  const projectPatches = scope.linear({ from: hidden, to: { q_proj: heads * headDim }, std: initStd });
  const projectText = scope.linear({
    from: textDim,
    to: { text_k_proj: kvHeads * headDim, text_v_proj: kvHeads * headDim },
    std: initStd,
  });
  const { queries, keysAndValues, attend } = attentionCore(scope, config);
  return (x, { cross }, text) => {
    const [q, kv] = [projectPatches(x), projectText(text)]; // [tokens, q], [text tokens, k | v]
    if (variant === "llama") return attend(q, kv, cross);
    const [normedQ] = splitHeads(q, headDim, [queries(widthOf(q) / headDim)]);
    const [normedKv] = splitHeads(kv, headDim, [keysAndValues(widthOf(kv) / headDim / 2)]);
    return attend(normedQ, normedKv, cross);
  };
}

interface AttentionCore {
  queries(heads: number): HeadRun[];
  keysAndValues(heads: number): HeadRun[];
  attend(q: Tensor, kv: Tensor, mask: Mask): Tensor;
}

/** The plain DiT gives each head's queries and keys an RMSNorm, which bounds the scores. */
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

/** EC-DiT: each expert picks its tokens, so a hard patch may get many experts and an easy one none. */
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

/**
 * The decoder-only transformer, in which each token attends only to itself and the tokens before it. Llama, Mixtral,
 * Qwen2.5-VL and plugins' families are built from these parts. Llama and Mixtral differ only in the feed-forward block.
 *
 *   token ids [tokens]
 *       │ embedding
 *       ▼
 *   hidden [tokens, hidden]
 *       ├─► norm ─► attention ─────┐    ╮
 *       + ◄────────────────────────┘    │ each layer
 *       ├─► norm ─► feed-forward ──┐    │
 *       + ◄────────────────────────┘    ╯
 *       │ norm, projection
 *       ▼
 *   logits [tokens, vocab]
 *
 * The vertical line is the residual stream. Each block reads a normalised copy of it (pre-norm) and adds its result
 * back, so gradients reach the first layer without passing through any block. Only attention mixes tokens.
 *
 * Vaswani et al. 2017, "Attention Is All You Need", arXiv:1706.03762.
 * Su et al. 2021, "RoFormer: Enhanced Transformer with Rotary Position Embedding", arXiv:2104.09864.
 */
import type { Mask } from "../../graph/ops/attention.ts";
import { splitHeads } from "../../graph/ops/heads.ts";
import { rope } from "../../graph/ops/rope.ts";
import type { Rotary } from "../../graph/ops/rotary-table.ts";
import type { Scope } from "../../graph/scope.ts";
import { type Tensor, widthOf } from "../../graph/tensor.ts";
import { add } from "../../nn/elementwise.ts";
import { dropout, embedding, layerNorm, rmsNorm } from "../../nn/layers.ts";
import type { Activations, BatchShape, Layer } from "../architecture.ts";
import { gatedMlp, type LanguageHead, languageHead, layerNormAt, qkvProjection } from "../transformer.ts";
import { type DecoderConfig, residualStd } from "./config.ts";

/** What a decoder needs of a micro-batch. tasks/causal-lm.ts makes it. */
export interface TokenBatch {
  shape: BatchShape;
  /** The token ids, [tokens]. Sequences lie end to end. */
  tokens: Tensor;
  /** Which document of its sequence each token belongs to, [tokens]. */
  segments: Tensor;
  /** The causal mask, which also keeps packed documents apart. */
  mask: Mask;
  /** RoPE's table of rotations, and each token's position in it. */
  rotary: Rotary;
}

/** An attention or feed-forward block: [tokens, hidden] → [tokens, hidden]. */
export type Block = (x: Tensor, batch: TokenBatch) => Tensor;

/** The token embedding: [tokens] → [tokens, hidden]. */
export function decoderInput(scope: Scope, config: DecoderConfig): (batch: TokenBatch) => Activations {
  const { vocab, hidden, initStd, embeddingStd: std = initStd } = config;
  const embed = embedding(scope.at("model.embed_tokens"), vocab, hidden, { std });
  const drop = dropout(scope, config.dropout ?? 0);
  return ({ tokens }) => ({ hidden: drop(embed(tokens)) });
}

/** One pre-norm layer. `feedForward` declares the second block, in the layer's scope. */
export function decoderLayer(
  root: Scope,
  config: DecoderConfig,
  index: number,
  feedForward: (scope: Scope) => Block,
): Layer<TokenBatch> {
  const scope = root.at("model.layers").at(index);
  const normBeforeAttention = norm(scope.at("input_layernorm"), config);
  const attend = selfAttention(scope.at("self_attn"), config);
  const normBeforeMlp = norm(scope.at("post_attention_layernorm"), config);
  const mlp = feedForward(scope);
  const drop = dropout(scope, config.dropout ?? 0);
  return ({ hidden }, batch) => {
    const mixed = add(hidden, drop(attend(normBeforeAttention(hidden), batch)));
    return { hidden: add(mixed, drop(mlp(normBeforeMlp(mixed), batch))) };
  };
}

/** Llama's layer. It is "dense" because, unlike in a mixture of experts, every token uses every weight. */
export function denseLayer(root: Scope, config: DecoderConfig, index: number): Layer<TokenBatch> {
  return decoderLayer(root, config, index, (layer) =>
    gatedMlp(layer.at("mlp"), config, { outStd: residualStd(config) }),
  );
}

/** The final norm and the projection to logits. With tied embeddings, that projection is the embedding matrix. */
export function decoderHead(scope: Scope, config: DecoderConfig): LanguageHead {
  const { vocab, hidden: width, initStd, embeddingStd = initStd, tieEmbeddings } = config;
  const finalNorm = norm(scope.at("model.norm"), config);
  const head = tieEmbeddings
    ? scope.at("model.embed_tokens").head(vocab, width, embeddingStd)
    : scope.at("lm_head").head(vocab, width, initStd);
  return languageHead(scope, head, ({ hidden }) => finalNorm(hidden));
}

function selfAttention(scope: Scope, config: DecoderConfig): Block {
  const { hidden, heads, kvHeads, headDim } = config;
  const project = qkvProjection(scope, config, config.qkvBias);
  const normalize = config.qkNorm ? qkNorm(scope, config) : (qkv: Tensor) => qkv;
  const attend = scope.attention();
  const merge = scope.linear({ from: heads * headDim, to: { o_proj: hidden }, std: residualStd(config) });
  return (x, { rotary, mask }) => {
    // RoPE rotates pairs of a query's or key's values by an angle that grows with its position, so that a score depends
    // on the distance between two tokens. q is [tokens, heads · headDim], and kv is [tokens, 2 · kvHeads · headDim],
    // with the keys before the values.
    const { q, kv } = rope(normalize(project(x)), rotary, heads / kvHeads);
    return merge(attend({ q, kv, mask, headDim, scale: headDim ** -0.5 }));
  };
}

/**
 * Normalises each query head and key head of [tokens, q | k | v]. All the query heads share one gain, as do the keys.
 * Henry et al. 2020, "Query-Key Normalization for Transformers", arXiv:2010.04245.
 */
function qkNorm(scope: Scope, { heads, kvHeads, headDim, normEps: eps }: DecoderConfig): (qkv: Tensor) => Tensor {
  const [q, k] = ["q_norm", "k_norm"].map((name) => ({ gain: scope.at(name).vector("weight", headDim, 1), eps }));
  return (qkv) => {
    // The number of key heads comes from the width, since under tensor parallelism a rank has only some.
    const keys = widthOf(qkv) / headDim / (heads / kvHeads + 2);
    const runs = [{ heads: (keys * heads) / kvHeads, norm: q }, { heads: keys, norm: k }, { heads: keys }];
    return splitHeads(qkv, headDim, [runs])[0];
  };
}

function norm(scope: Scope, { norm: kind, hidden, normEps }: DecoderConfig): (x: Tensor) => Tensor {
  if (kind === "layernorm-zero-centred") return layerNormAt(scope, hidden, normEps, true);
  return (kind === "rmsnorm" ? rmsNorm : layerNorm)(scope, hidden, { eps: normEps });
}

/**
 * The decoder-only transformer, in which each token attends only to itself and the tokens before it. This is Llama's.
 * Every other decoder here is written as its difference from that: Mixtral, for one, changes only the feed-forward block.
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
import type { Scope } from "../../graph/scope.ts";
import type { Tensor } from "../../graph/tensor.ts";
import { add } from "../../nn/elementwise.ts";
import { dropout, embedding, layerNorm, rmsNorm } from "../../nn/layers.ts";
import type { Activations, Layer } from "../architecture.ts";
import { gatedMlp, type LanguageHead, languageHead, layerNormAt } from "../transformer.ts";
import { type Block, selfAttention, type TokenBatch } from "./attention.ts";
import { type DecoderConfig, residualStd } from "./config.ts";

export type { Block, TokenBatch };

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
  attention = (scope: Scope): Block => selfAttention(scope, config),
): Layer<TokenBatch> {
  const scope = root.at("model.layers").at(index);
  const normBeforeAttention = norm(scope.at("input_layernorm"), config);
  const attend = attention(scope.at("self_attn"));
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
export function decoderHead(scope: Scope, config: DecoderConfig, normAt = norm): LanguageHead {
  const { vocab, hidden: width, initStd, embeddingStd = initStd, tieEmbeddings } = config;
  const finalNorm = normAt(scope.at("model.norm"), config);
  const head = tieEmbeddings
    ? scope.at("model.embed_tokens").head(vocab, width, embeddingStd)
    : scope.at("lm_head").head(vocab, width, initStd);
  return languageHead(scope, head, ({ hidden }) => finalNorm(hidden));
}

function norm(scope: Scope, { norm: kind, hidden, normEps }: DecoderConfig): (x: Tensor) => Tensor {
  if (kind === "layernorm-zero-centred") return layerNormAt(scope, hidden, normEps, true);
  return (kind === "rmsnorm" ? rmsNorm : layerNorm)(scope, hidden, { eps: normEps });
}

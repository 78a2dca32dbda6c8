/**
 * T5's encoder and decoder layers. Both are pre-norm with RMSNorm, and their projections have no biases. Each block
 * here includes its own norm and its residual connection.
 */
import { gelu, glu } from "../../graph/ops/activation.ts";
import type { Mask } from "../../graph/ops/attention.ts";
import { splitQkv } from "../../graph/ops/heads.ts";
import type { Scope } from "../../graph/scope.ts";
import type { Tensor } from "../../graph/tensor.ts";
import { add } from "../../nn/elementwise.ts";
import { dropout, rmsNorm } from "../../nn/layers.ts";
import type { BatchShape, Layer } from "../architecture.ts";
import { ACTIVATIONS } from "../transformer.ts";
import type { T5Config } from "./config.ts";

/** The batch's own tokens are the decoder's, and its conditioning sequences are the encoder's. */
export interface T5Batch {
  shape: BatchShape;
  /** The masks of the encoder's self-attention, the decoder's causal self-attention, and cross-attention. */
  masks: Record<"source" | "target" | "cross", Mask>;
}

/**
 * Updates `source`, [source tokens, hidden], and passes the decoder's embeddings on untouched. The last encoder layer
 * also applies the encoder's final norm, and drops the encoder's biases, which nothing later needs.
 */
export function encoderLayer(encoder: Scope, config: T5Config, index: number): Layer<T5Batch> {
  const scope = encoder.at(`block.${index}.layer`);
  const attend = selfAttention(scope.at(0), config);
  const mlp = feedForward(scope.at(1), config);
  const finalNorm = index === config.layers - 1 && norm(encoder.at("final_layer_norm"), config);
  return ({ source, sourceBias, ...rest }, { masks }) => {
    const result = mlp(attend(source, masks.source, sourceBias));
    return finalNorm ? { ...rest, source: finalNorm(result) } : { ...rest, source: result, sourceBias };
  };
}

/** Updates `target`, [target tokens, hidden], with self-attention, cross-attention to `source`, and an MLP. */
export function decoderLayer(decoder: Scope, config: T5Config, index: number): Layer<T5Batch> {
  const scope = decoder.at(`block.${index}.layer`);
  const attend = selfAttention(scope.at(0), config);
  const readSource = crossAttention(scope.at(1), config);
  const mlp = feedForward(scope.at(2), config);
  return (activations, { masks }) => {
    const { source, target, targetBias } = activations;
    return { ...activations, target: mlp(readSource(attend(target, masks.target, targetBias), masks.cross, source)) };
  };
}

export function norm(scope: Scope, { hidden, normEps }: T5Config): (x: Tensor) => Tensor {
  return rmsNorm(scope, hidden, { eps: normEps });
}

function selfAttention(block: Scope, config: T5Config): (x: Tensor, mask: Mask, bias: Tensor) => Tensor {
  const { hidden, heads, headDim } = config;
  const [scope, inner] = [block.at("SelfAttention"), heads * headDim];
  const normed = norm(block.at("layer_norm"), config);
  const project = scope.linear({ from: hidden, to: { q: inner, k: inner, v: inner }, std: stdsOf(config) });
  const attend = scope.attention();
  const merge = scope.linear({ from: inner, to: { o: hidden }, std: inner ** -0.5 });
  const drop = dropout(block, config.dropout ?? 0);
  return (x, mask, bias) =>
    add(x, drop(merge(attend({ ...splitQkv(project(normed(x)), headDim), mask, bias, headDim, scale: 1 }))));
}

/** In cross-attention the queries come from the target, and the keys and values from the source. */
function crossAttention(block: Scope, config: T5Config): (x: Tensor, mask: Mask, source: Tensor) => Tensor {
  const { hidden, heads, headDim } = config;
  const [scope, inner] = [block.at("EncDecAttention"), heads * headDim];
  const normed = norm(block.at("layer_norm"), config);
  const projectTarget = scope.linear({ from: hidden, to: { q: inner }, std: stdsOf(config) });
  const projectSource = scope.linear({ from: hidden, to: { k: inner, v: inner }, std: stdsOf(config) });
  const attend = scope.attention();
  const merge = scope.linear({ from: inner, to: { o: hidden }, std: inner ** -0.5 });
  const drop = dropout(block, config.dropout ?? 0);
  return (x, mask, source) =>
    add(x, drop(merge(attend({ q: projectTarget(normed(x)), kv: projectSource(source), mask, headDim, scale: 1 }))));
}

/** T5 does not divide its scores by √headDim as other models do. Its queries start that much smaller instead. */
function stdsOf({ hidden, headDim }: T5Config): Record<string, number> {
  return { q: (hidden * headDim) ** -0.5, k: hidden ** -0.5, v: hidden ** -0.5 };
}

/** The original T5 has a plain ReLU MLP, and later versions have a gated one. */
function feedForward(block: Scope, config: T5Config): (x: Tensor) => Tensor {
  const { hidden, ffn, gated, activation } = config;
  const scope = block.at("DenseReluDense");
  const normed = norm(block.at("layer_norm"), config);
  const to: Record<string, number> = gated ? { wi_0: ffn, wi_1: ffn } : { wi: ffn };
  const expand = scope.linear({ from: hidden, to, std: hidden ** -0.5 });
  const contract = scope.linear({ from: ffn, to: { wo: hidden }, std: ffn ** -0.5 });
  const drop = dropout(block, config.dropout ?? 0);
  return (x) => add(x, drop(contract((gated ? glu : gelu)(expand(normed(x)), ACTIVATIONS[activation]))));
}

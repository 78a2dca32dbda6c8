/**
 * Gemma 3's text model. It differs from Llama in five ways:
 *
 *   - Most layers are local: they attend only within a sliding window, which keeps a long context cheap. Every sixth is
 *     global. The local layers have a RoPE base of their own, since they never see far.
 *   - Each block has a norm after it as well as before, so what joins the residual stream has a bounded size.
 *   - Every norm multiplies by 1 + its gain, QK-norm's too.
 *   - The MLP's gate is a GELU (GEGLU).
 *   - The embeddings are multiplied by √hidden, since the same small matrix also gives the logits.
 *
 * Gemma Team 2025, "Gemma 3 Technical Report", arXiv:2503.19786.
 */
import { glu } from "../../graph/ops/activation.ts";
import { zeroCentredRmsNorm } from "../../graph/ops/norm.ts";
import type { Scope } from "../../graph/scope.ts";
import type { Tensor } from "../../graph/tensor.ts";
import { add, mul } from "../../nn/elementwise.ts";
import { dropout } from "../../nn/layers.ts";
import type { Architecture, Layer } from "../architecture.ts";
import { otherRotary, selfAttention, type TokenBatch } from "../decoder/attention.ts";
import { completeDecoder, type DecoderConfig, residualStd } from "../decoder/config.ts";
import { decoderHead, decoderInput } from "../decoder/decoder.ts";
import { decoderSharding } from "../decoder/sharding.ts";
import { gatedMlp, type LanguageHead } from "../transformer.ts";
import { type Gemma3Config, gemma3Fields, isGlobal } from "./config.ts";
import { gemma3Format } from "./hugging-face.ts";

function norm(scope: Scope, { hidden, normEps }: DecoderConfig): (x: Tensor) => Tensor {
  const gain = scope.vector("weight", hidden, 0);
  return (x) => zeroCentredRmsNorm(x, gain, normEps);
}

function layer(root: Scope, config: Gemma3Config, index: number): Layer<TokenBatch> {
  const { headDim, queryScalar, localRopeTheta } = config;
  const scope = root.at("model.layers").at(index);
  const beforeAttention = norm(scope.at("input_layernorm"), config);
  const attend = selfAttention(scope.at("self_attn"), config, { scale: queryScalar ** -0.5, isZeroCentred: true });
  const afterAttention = norm(scope.at("post_attention_layernorm"), config);
  const beforeMlp = norm(scope.at("pre_feedforward_layernorm"), config);
  const mlp = gatedMlp(scope.at("mlp"), config, { outStd: residualStd(config), gate: (x) => glu(x, "tanh") });
  const afterMlp = norm(scope.at("post_feedforward_layernorm"), config);
  const drop = dropout(scope, config.dropout ?? 0);
  return ({ hidden }, batch) => {
    // The batch has the window of a local layer, and the RoPE table of a global one.
    const own = isGlobal(config, index)
      ? { ...batch, mask: batch.mask.withWindow(0) }
      : { ...batch, rotary: otherRotary(batch, headDim, localRopeTheta) };
    const mixed = add(hidden, drop(afterAttention(attend(beforeAttention(hidden), own))));
    return { hidden: add(mixed, drop(afterMlp(mlp(beforeMlp(mixed))))) };
  };
}

export const gemma3: Architecture<Gemma3Config, TokenBatch, LanguageHead> = {
  fields: gemma3Fields,
  complete(given, seqLength) {
    const config = completeDecoder(gemma3Fields.parse(given), seqLength);
    return { ...config, queryScalar: config.queryScalar ?? config.headDim };
  },
  input(scope, config) {
    const embed = decoderInput(scope, config);
    return (batch) => ({ hidden: mul(embed(batch).hidden, Math.sqrt(config.hidden)) });
  },
  layer,
  layerKind: isGlobal,
  head: (scope, config) => decoderHead(scope, config, norm),
  sharding: decoderSharding,
  huggingFace: gemma3Format,
};

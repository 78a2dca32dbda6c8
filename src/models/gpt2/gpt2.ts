/**
 * GPT-2, the decoder that Llama descends from. Its layer has the same pre-norm shape, with the older part in each place:
 *
 *                 GPT-2                              Llama
 *   positions     a learned vector for each          RoPE
 *   norm          LayerNorm                          RMSNorm
 *   MLP           GELU, with no gate                 SwiGLU
 *   biases        on every projection                none
 *   key heads     as many as query heads             fewer, with GQA
 *
 * Radford et al. 2019, "Language Models are Unsupervised Multitask Learners".
 */
import { gelu } from "../../graph/ops/activation.ts";
import { splitQkv } from "../../graph/ops/heads.ts";
import type { Scope } from "../../graph/scope.ts";
import { rowsOf } from "../../graph/tensor.ts";
import { add } from "../../nn/elementwise.ts";
import { dropout, embedding, layerNorm, linear } from "../../nn/layers.ts";
import { reshape, transpose } from "../../nn/shapes.ts";
import type { Architecture, Layer } from "../architecture.ts";
import type { CausalBatch } from "../decoder/attention.ts";
import { residualStd } from "../decoder/config.ts";
import { OWN_LOSS_NEEDS_SEQUENCES } from "../decoder/sharding.ts";
import { streamInput } from "../inputs.ts";
import { ACTIVATIONS, type LanguageHead, languageHead } from "../transformer.ts";
import { completeGpt2, type Gpt2Config, gpt2Fields } from "./config.ts";
import { gpt2Format } from "./hugging-face.ts";

function layer(root: Scope, config: Gpt2Config, index: number): Layer<CausalBatch> {
  const { hidden: width, heads, ffn, normEps: eps, initStd: std } = config;
  const [scope, headDim, out] = [root.at("transformer.h").at(index), width / heads, { std: residualStd(config) }];
  const normBeforeAttention = layerNorm(scope.at("ln_1"), width, { eps });
  const project = linear(scope.at("attn.c_attn"), width, 3 * width, { std });
  const attend = scope.at("attn").attention();
  const merge = linear(scope.at("attn.c_proj"), width, width, out);
  const normBeforeMlp = layerNorm(scope.at("ln_2"), width, { eps });
  const expand = linear(scope.at("mlp.c_fc"), width, ffn, { std });
  const contract = linear(scope.at("mlp.c_proj"), ffn, width, out);
  const drop = dropout(scope, config.dropout ?? 0);
  return ({ hidden }, { mask }) => {
    // One matrix gives each head's query, key and value in turn, so that tensor parallelism can cut it between heads.
    const qkv = project(normBeforeAttention(hidden));
    const byHead = reshape(qkv, [rowsOf(qkv), -1, 3, headDim]);
    const { q, kv } = splitQkv(reshape(transpose(byHead, 1, 2), qkv.shape), headDim);
    const mixed = add(hidden, drop(merge(attend({ q, kv, mask, headDim, scale: headDim ** -0.5 }))));
    return { hidden: add(mixed, drop(contract(gelu(expand(normBeforeMlp(mixed)), ACTIVATIONS[config.activation])))) };
  };
}

export const gpt2: Architecture<Gpt2Config, CausalBatch, LanguageHead> = {
  fields: gpt2Fields,
  complete: completeGpt2,
  input(scope, { vocab, context, hidden, initStd: std, dropout: rate = 0 }) {
    const words = embedding(scope.at("transformer.wte"), vocab, hidden, { std });
    const places = embedding(scope.at("transformer.wpe"), context, hidden, { std });
    const drop = dropout(scope, rate);
    return ({ tokens, shape }) => ({ hidden: drop(add(words(tokens), places(streamInput(shape, "positions")))) });
  },
  layer,
  head(scope, { vocab, hidden: width, normEps: eps, initStd, tieEmbeddings }) {
    const finalNorm = layerNorm(scope.at("transformer.ln_f"), width, { eps });
    const head = scope.at(tieEmbeddings ? "transformer.wte" : "lm_head").head(vocab, width, initStd);
    return languageHead(scope, head, ({ hidden }) => finalNorm(hidden));
  },
  loraTargets: "c_attn,attn.c_proj",
  // "output" is column-parallel, and "input" is row-parallel. See ../decoder/sharding.ts.
  sharding: ({ heads, ffn, vocab, tieEmbeddings, loss }) => ({
    splits: { wte: "vocabulary", c_attn: "output", c_fc: "output", c_proj: "input", lm_head: "vocabulary" },
    sharedByEnds: tieEmbeddings ? ["transformer.wte.weight"] : [],
    equalUnderTp: { "model.heads": heads },
    unevenUnderTp: { "model.ffn": ffn, "model.vocab": vocab },
    experts: 0,
    refusesCp: loss && OWN_LOSS_NEEDS_SEQUENCES,
  }),
  huggingFace: gpt2Format,
};

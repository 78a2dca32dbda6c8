/**
 * T5, an encoder-decoder transformer. The encoder reads a source text with attention to both sides. The decoder writes
 * the target text causally, and looks at the encoder's output through cross-attention. tasks/seq2seq.ts trains it.
 *
 *   source ids ─► embedding ─► encoder layers ─► source [source tokens, hidden]
 *                                                  │ keys and values, for every decoder layer
 *                                                  ▼
 *   target ids ─► embedding ──────────────────► decoder layers ─► head ─► logits [target tokens, vocab]
 *
 * Here the two stacks are one list of layers, and both texts' activations travel down all of it. So a pipeline can cut
 * T5 between any two layers, as it does a decoder. Positions enter as a bias on the scores: see relative-bias.ts.
 *
 * Raffel et al. 2019, "Exploring the Limits of Transfer Learning with a Unified Text-to-Text Transformer",
 * arXiv:1910.10683.
 */
import { scaled } from "../../graph/ops/dropout.ts";
import type { Scope } from "../../graph/scope.ts";
import type { ShardingTable } from "../../graph/sharding.ts";
import { dropout } from "../../nn/layers.ts";
import type { Activations, Architecture } from "../architecture.ts";
import { conditioningInput, tokenInput } from "../inputs.ts";
import { type LanguageHead, languageHead } from "../transformer.ts";
import { completeT5, type T5Config, t5Fields } from "./config.ts";
import { t5Format } from "./hugging-face.ts";
import { decoderLayer, encoderLayer, norm, type T5Batch } from "./layers.ts";
import { relativeBias } from "./relative-bias.ts";

const EMBEDDING_STD = 1;

/**
 * Embeds both texts with one matrix. All the layers of a stack use its first layer's position biases, so the biases
 * travel with the activations, and reach later pipeline stages that way. Their gradients travel back likewise.
 */
function t5Input(scope: Scope, config: T5Config): (batch: T5Batch) => Activations {
  const embed = scope.at("shared").embedding(config.vocab, config.hidden, EMBEDDING_STD);
  const sourceBias = relativeBias(scope.at("encoder.block.0.layer.0.SelfAttention"), config, false);
  const targetBias = relativeBias(scope.at("decoder.block.0.layer.0.SelfAttention"), config, true);
  const drop = dropout(scope, config.dropout ?? 0);
  return ({ shape }) => ({
    source: drop(embed(conditioningInput(shape, "sourceTokens"))),
    target: drop(embed(tokenInput(shape, "tokens"))),
    sourceBias: sourceBias(shape.sideLength),
    targetBias: targetBias(shape.positions),
  });
}

/** The embeddings start large for a projection to logits, so a tied head scales its input by 1 / √hidden. */
function t5Head(scope: Scope, config: T5Config): LanguageHead {
  const { vocab, hidden, tieEmbeddings } = config;
  const finalNorm = norm(scope.at("decoder.final_layer_norm"), config);
  const head = tieEmbeddings
    ? scope.at("shared").head(vocab, hidden, EMBEDDING_STD)
    : scope.at("lm_head").head(vocab, hidden, hidden ** -0.5);
  return languageHead(scope, head, ({ target }) =>
    tieEmbeddings ? scaled(finalNorm(target), hidden ** -0.5) : finalNorm(target),
  );
}

/** "output" is column-parallel, and "input" is row-parallel. See ../decoder/sharding.ts. */
const SPLITS: ShardingTable["splits"] = {
  shared: "vocabulary",
  relative_attention_bias: "input", // The table is [buckets, heads], so this cuts it by head.
  q: "output",
  k: "output",
  v: "output",
  o: "input",
  wi: "output",
  wi_0: "output",
  wi_1: "output",
  wo: "input",
  lm_head: "vocabulary",
};

export const t5: Architecture<T5Config, T5Batch, LanguageHead> = {
  fields: t5Fields,
  complete: completeT5,
  stacks: ({ layers, decoderLayers = layers }) => ({ "model.layers": layers, "model.decoderLayers": decoderLayers }),
  input: t5Input,
  layer: (scope, config, index) =>
    index < config.layers
      ? encoderLayer(scope.at("encoder"), config, index)
      : decoderLayer(scope.at("decoder"), config, index - config.layers),
  head: t5Head,
  loraTargets: "q,k,v,o",
  sharding: ({ heads, ffn, vocab, tieEmbeddings }) => ({
    splits: SPLITS,
    sharedByEnds: tieEmbeddings ? ["shared.weight"] : [],
    equalUnderTp: { "model.heads": heads },
    unevenUnderTp: { "model.ffn": ffn, "model.vocab": vocab },
    experts: 0,
    refusesCp: "T5's position bias counts the tokens between a query and a key, and a rank would hold only some",
  }),
  huggingFace: t5Format,
};

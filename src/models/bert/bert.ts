/**
 * BERT, an encoder-only transformer. Every token attends to the whole text, on both sides. So it cannot write token by
 * token, and learns by restoring masked tokens instead (tasks/masked-lm.ts).
 *
 *   word + token type + position embeddings ─► LayerNorm ─► [tokens, hidden]
 *   x = LayerNorm(x + attention(x))       ╮ each layer
 *   x = LayerNorm(x + MLP(x))             ╯
 *   linear ─► GELU ─► LayerNorm ─► projection ─► logits [tokens, vocab]
 *
 * Unlike Llama, it learns a vector for each position, its projections have biases, its MLP has no gate, and it is
 * post-norm. The paper's second objective, next-sentence prediction, is left out.
 *
 * Devlin et al. 2018, "BERT: Pre-training of Deep Bidirectional Transformers for Language Understanding",
 * arXiv:1810.04805.
 */
import { gelu } from "../../graph/ops/activation.ts";
import type { Mask } from "../../graph/ops/attention.ts";
import { splitQkv } from "../../graph/ops/heads.ts";
import type { Scope } from "../../graph/scope.ts";
import type { ShardingTable } from "../../graph/sharding.ts";
import type { Tensor } from "../../graph/tensor.ts";
import { add } from "../../nn/elementwise.ts";
import { dropout, layerNorm, linear } from "../../nn/layers.ts";
import type { Activations, Architecture, BatchShape, Layer } from "../architecture.ts";
import { streamInput, tokenInput } from "../inputs.ts";
import { ACTIVATIONS, type LanguageHead, languageHead } from "../transformer.ts";
import { type BertConfig, bertFields, completeBert } from "./config.ts";
import { bertFormat } from "./hugging-face.ts";

export interface BertBatch {
  shape: BatchShape;
  mask: Mask;
}

const WORDS = "bert.embeddings.word_embeddings";

/** A token's type says which of a pair of texts it belongs to. */
function bertInput(root: Scope, config: BertConfig): (batch: BertBatch) => Activations {
  const { vocab, maxPositions, tokenTypes, hidden, initStd } = config;
  const scope = root.at("bert.embeddings");
  const words = root.at(WORDS).embedding(vocab, hidden, initStd, config.paddingId);
  const positions = scope.at("position_embeddings").embedding(maxPositions, hidden, initStd);
  const types = scope.at("token_type_embeddings").embedding(tokenTypes, hidden, initStd);
  const norm = layerNorm(scope.at("LayerNorm"), hidden, { eps: config.normEps });
  const drop = dropout(scope, config.dropout ?? 0);
  return ({ shape }) => {
    const typed = add(words(tokenInput(shape, "tokens")), types(streamInput(shape, "types"))); // [tokens, hidden]
    return { hidden: drop(norm(add(typed, positions(streamInput(shape, "positions"))))) };
  };
}

/**
 * A post-norm layer normalises the sum of each block's input and output, whereas Llama normalises only the block's
 * input.
 */
function bertLayer(root: Scope, config: BertConfig, index: number): Layer<BertBatch> {
  const { hidden, heads, headDim, ffn, initStd: std } = config;
  const [scope, inner] = [root.at("bert.encoder.layer").at(index), heads * headDim];
  // Each block ends with a projection from `from` to `hidden`, the residual connection and a norm.
  const addAndNorm = (output: Scope, from: number): ((x: Tensor, residual: Tensor) => Tensor) => {
    const project = linear(output.at("dense"), from, hidden, { std });
    const drop = dropout(output, config.dropout ?? 0);
    const norm = layerNorm(output.at("LayerNorm"), hidden, { eps: config.normEps });
    return (x, residual) => norm(add(residual, drop(project(x))));
  };
  const self = scope.at("attention.self");
  const project = self.linear({ from: hidden, to: { query: inner, key: inner, value: inner }, std, bias: true });
  const attend = self.attention();
  const afterAttention = addAndNorm(scope.at("attention.output"), inner);
  const expand = linear(scope.at("intermediate.dense"), hidden, ffn, { std });
  const afterMlp = addAndNorm(scope.at("output"), ffn);
  return ({ hidden: x }, { mask }) => {
    const attended = attend({ ...splitQkv(project(x), headDim), mask, headDim, scale: headDim ** -0.5 });
    const mixed = afterAttention(attended, x);
    return { hidden: afterMlp(gelu(expand(mixed), ACTIVATIONS[config.activation]), mixed) };
  };
}

/** The masked-LM head. Its bias is its own even when its matrix is tied to the word embeddings. */
function bertHead(root: Scope, config: BertConfig): LanguageHead {
  const { vocab, hidden: width, initStd } = config;
  const scope = root.at("cls.predictions");
  const transform = linear(scope.at("transform.dense"), width, width, { std: initStd });
  const norm = layerNorm(scope.at("transform.LayerNorm"), width, { eps: config.normEps });
  const [matrix, bias] = config.tieEmbeddings ? [root.at(WORDS), scope] : [scope.at("decoder"), scope.at("decoder")];
  const head = matrix.head(vocab, width, initStd, bias);
  return languageHead(root, head, ({ hidden }) => norm(gelu(transform(hidden), ACTIVATIONS[config.activation])));
}

/** "output" is column-parallel, and "input" is row-parallel. See ../decoder/sharding.ts. */
const SPLITS: ShardingTable["splits"] = {
  word_embeddings: "vocabulary",
  query: "output",
  key: "output",
  value: "output",
  "intermediate.dense": "output",
  "output.dense": "input",
  decoder: "vocabulary",
  predictions: "vocabulary",
};

export const bert: Architecture<BertConfig, BertBatch, LanguageHead> = {
  fields: bertFields,
  complete: completeBert,
  input: bertInput,
  layer: bertLayer,
  head: bertHead,
  loraTargets: "query,key,value,attention.output.dense",
  sharding: ({ heads, ffn, vocab, tieEmbeddings }) => ({
    splits: SPLITS,
    sharedByEnds: tieEmbeddings ? [`${WORDS}.weight`] : [],
    equalUnderTp: { "model.heads": heads },
    unevenUnderTp: { "model.ffn": ffn, "model.vocab": vocab },
    experts: 0,
  }),
  huggingFace: bertFormat,
};

import { oneOf } from "../fields.ts";
import { completeDecoder, type DecoderConfig, decoderFields } from "./decoder/config.ts";
import { decoderInput, decoderOutput, denseLayer, type TokenBatch, tokenBatch } from "./decoder/decoder.ts";
import { DENSE_DIALECTS, denseDialectOf } from "./decoder/dense-dialects.ts";
import { readDecoderConfig, writeDecoderConfig } from "./decoder/hugging-face.ts";
import { decoderSharding } from "./decoder/sharding.ts";
import { DECODER_TIES, withoutSpares } from "./decoder/spare-weights.ts";
import type { Family } from "./family.ts";
import { tokenData } from "./token-data.ts";

const fields = decoderFields.extend({ type: oneOf("llama") });

export const llama: Family<DecoderConfig, TokenBatch> = {
  fields,
  complete: (given, seqLength) => completeDecoder(fields.parse(given), seqLength),
  data: tokenData,
  batch: tokenBatch,
  input: decoderInput,
  layer: denseLayer,
  output: decoderOutput,
  sharding: decoderSharding,
  huggingFace: {
    peftTask: "CAUSAL_LM",
    ties: DECODER_TIES,
    modelTypes: DENSE_DIALECTS.map(({ modelType }) => modelType),
    readConfig: (json) =>
      readDecoderConfig(
        json,
        DENSE_DIALECTS.find(({ modelType }) => modelType === json.model_type) ?? DENSE_DIALECTS[0],
      ),
    writeConfig: (config, tokenizer) => writeDecoderConfig(config, tokenizer, denseDialectOf(config)),
    readWeights: withoutSpares,
  },
};

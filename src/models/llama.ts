import { InputError } from "../errors.ts";
import { oneOf } from "../fields.ts";
import { completeDecoder, type DecoderConfig, decoderFields, residualStd } from "./decoder/config.ts";
import { tokenData } from "./decoder/data.ts";
import { decoderInput, decoderLayer, decoderOutput, type TokenBatch, tokenBatch } from "./decoder/decoder.ts";
import { readDecoderConfig, writeDecoderConfig } from "./decoder/hugging-face.ts";
import { decoderSharding } from "./decoder/sharding.ts";
import type { Family } from "./family.ts";
import { gatedMlp } from "./transformer.ts";

const fields = decoderFields.extend({ type: oneOf("llama") });

export const llama: Family<DecoderConfig, TokenBatch> = {
  fields,
  complete: (given, seqLength) => completeDecoder(fields.parse(given), seqLength),
  data: tokenData,
  batch: tokenBatch,
  input: decoderInput,
  layer: (scope, config, index) =>
    decoderLayer(scope, config, index, (layer) => gatedMlp(layer.at("mlp"), config, residualStd(config))),
  output: decoderOutput,
  sharding: (config) => decoderSharding(config, { gate_proj: "output", up_proj: "output", down_proj: "input" }),
  huggingFace: {
    readConfig: (json) => readDecoderConfig(json, {}, { normEps: 1e-6, ropeTheta: 10_000, context: 2048 }),
    writeConfig(config, tokenizer) {
      if (config.hidden % config.heads !== 0) {
        throw new InputError(
          `Transformers needs a Llama's heads (${config.heads}) to divide its width (${config.hidden}).`,
        );
      }
      return writeDecoderConfig(config, tokenizer, "LlamaForCausalLM");
    },
  },
};

import { InputError } from "../errors.ts";
import { oneOf } from "../fields.ts";
import { swiglu } from "../graph/ops/activation.ts";
import type { Scope } from "../graph/scope.ts";
import { completeDecoder, type DecoderConfig, decoderFields, residualStd } from "./decoder/config.ts";
import {
  type Block,
  decoderInput,
  decoderLayer,
  decoderOutput,
  type TokenBatch,
  tokenBatch,
} from "./decoder/decoder.ts";
import { readDecoderConfig, writeDecoderConfig } from "./decoder/hugging-face.ts";
import { decoderSharding } from "./decoder/sharding.ts";
import type { Family } from "./family.ts";

const fields = decoderFields.extend({ type: oneOf("llama") });

function gatedMlp(scope: Scope, config: DecoderConfig): Block {
  const { hidden, ffn, initStd } = config;
  const expand = scope.linear({ from: hidden, to: { gate_proj: ffn, up_proj: ffn }, std: initStd });
  const contract = scope.linear({ from: ffn, to: { down_proj: hidden }, std: residualStd(config) });
  return (x) => contract(swiglu(expand(x)));
}

export const llama: Family<DecoderConfig, TokenBatch> = {
  fields,
  complete: (given, seqLength) => completeDecoder(fields.parse(given), seqLength),
  batch: tokenBatch,
  input: decoderInput,
  layer: (scope, config, index) => decoderLayer(scope, config, index, (layer) => gatedMlp(layer.at("mlp"), config)),
  output: decoderOutput,
  sharding: (config) => decoderSharding(config, { gate_proj: "output", up_proj: "output", down_proj: "input" }),
  huggingFace: {
    readConfig: (json) => readDecoderConfig(json, {}, { normEps: 1e-6, ropeTheta: 10_000, context: 2048 }),
    writeConfig(config) {
      if (config.hidden % config.heads !== 0) {
        throw new InputError(
          `Transformers needs a Llama's heads (${config.heads}) to divide its width (${config.hidden}).`,
        );
      }
      return writeDecoderConfig(config, "LlamaForCausalLM");
    },
  },
};

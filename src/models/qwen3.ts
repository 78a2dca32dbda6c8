/**
 * Qwen3 is Llama with QK-norm: an RMSNorm on each head's queries and keys, before RoPE. That bounds attention's scores,
 * which keeps training stable. decoder/attention.ts has it, and `model.qkNorm` turns it on for any Llama too.
 *
 * Yang et al. 2025, "Qwen3 Technical Report", arXiv:2505.09388.
 */
import { always, oneOf, positive } from "../fields.ts";
import type { Architecture } from "./architecture.ts";
import { completeDecoder, type DecoderConfig, decoderFields } from "./decoder/config.ts";
import type { TokenBatch } from "./decoder/decoder.ts";
import { qwen3 as dialect } from "./decoder/dense-dialects.ts";
import { readDecoderConfig } from "./decoder/hugging-face.ts";
import { llama } from "./llama.ts";
import type { LanguageHead } from "./transformer.ts";

export const qwen3Fields = decoderFields.extend({
  type: oneOf("qwen3"),
  qkNorm: always(true),
  normEps: positive.default(1e-6),
  ropeTheta: positive.default(1e6),
});

export const qwen3: Architecture<DecoderConfig, TokenBatch, LanguageHead> = {
  ...llama,
  fields: qwen3Fields,
  complete: (given, seqLength) => completeDecoder(qwen3Fields.parse(given), seqLength),
  huggingFace: { ...llama.huggingFace, modelTypes: ["qwen3"], readConfig: (json) => readDecoderConfig(json, dialect) },
};

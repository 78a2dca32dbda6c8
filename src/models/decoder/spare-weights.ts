import type { TensorSource } from "../../io/safetensors.ts";
import { hiding, withoutCopy } from "../hugging-face/tensor-views.ts";
import type { DecoderConfig } from "./config.ts";

/** Old versions of transformers saved RoPE's frequencies, which it too now takes from the config. */
const FREQUENCIES = /\.rotary_emb\.inv_freq$/;

/** Hides the tensors that only repeat something. */
export function withoutSpares(source: TensorSource, { tieEmbeddings }: DecoderConfig): TensorSource {
  const weights = hiding(source, FREQUENCIES);
  return tieEmbeddings ? withoutCopy(weights, "model.embed_tokens.weight", "lm_head.weight") : weights;
}

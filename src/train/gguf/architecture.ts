/**
 * Chooses the architecture of llama.cpp's that computes what a model computes, and gives its hyperparameters. A GGUF
 * file holds no code, only an architecture's name, and llama.cpp skips any key that this architecture does not read. So
 * a setting that it lacks must be refused here, or the file would load and write other text.
 */
import { InputError } from "../../errors.ts";
import { isBuiltIn } from "../../families.ts";
import type { GgufMetadata } from "../../io/tensors/gguf.ts";
import type { CommonConfig } from "../../models/architecture.ts";
import type { DecoderConfig } from "../../models/decoder/config.ts";

export type GgufConfig = DecoderConfig & { experts?: number; topK?: number };

export interface GgufModel {
  architecture: "llama" | "qwen2" | "qwen3";
  config: GgufConfig;
  metadata: GgufMetadata;
  warnings: string[];
}

const FAMILIES = ["llama", "mixtral", "qwen3"];

export function ggufModel(model: CommonConfig): GgufModel {
  if (!isBuiltIn(model, FAMILIES)) {
    throw new InputError(
      `The format gguf is for Llama, Mistral, Mixtral, Qwen2 and Qwen3. This model has model.type=${model.type}, ` +
        "whose layers Shardlab does not map to llama.cpp's. Export it in the format hf.",
    );
  }
  const config = model as GgufConfig;
  const architecture = architectureFor(config);
  // These architectures attend to the whole context. While that fits in the window, the window hides nothing.
  const context = Math.min(config.context, config.slidingWindow || config.context);
  const shortened =
    `llama.cpp has no sliding window for this architecture, so the file's context is the window's ${context} tokens, ` +
    `and not ${config.context}. In a longer one, llama.cpp would write other text.`;
  const isLinear = config.ropeScaling === "linear";
  const own: GgufMetadata = {
    vocab_size: config.vocab,
    context_length: context,
    embedding_length: config.hidden,
    block_count: config.layers,
    feed_forward_length: config.ffn,
    expert_count: config.experts,
    expert_used_count: config.topK,
    "attention.head_count": config.heads,
    "attention.head_count_kv": config.kvHeads,
    "attention.key_length": config.headDim,
    "attention.value_length": config.headDim,
    "attention.layer_norm_rms_epsilon": { f32: config.normEps },
    "rope.dimension_count": config.headDim,
    "rope.freq_base": { f32: config.ropeTheta },
    // Llama 3's scaling is no key but a tensor. See tensors.ts.
    "rope.scaling.type": isLinear ? "linear" : undefined,
    "rope.scaling.factor": isLinear ? { f32: config.ropeFactor } : undefined,
  };
  const prefixed = Object.entries(own).map(([key, value]) => [`${architecture}.${key}`, value]);
  const metadata = { "general.architecture": architecture, ...Object.fromEntries(prefixed) };
  return { architecture, config, metadata, warnings: context < config.context ? [shortened] : [] };
}

function architectureFor(config: GgufConfig): GgufModel["architecture"] {
  const { norm, qkNorm, qkvBias, ropeScaling, experts, hidden, heads, headDim } = config;
  if (norm !== "rmsnorm") throw refusal(`model.norm=${norm}`, "llama.cpp's Llama and Qwen have RMSNorm only");
  if (!["none", "linear", "llama3"].includes(ropeScaling)) {
    throw refusal(`model.ropeScaling=${ropeScaling}`, "only linear and llama3 are mapped to llama.cpp's RoPE");
  }
  if (qkNorm) {
    const extra =
      (experts && "experts") ||
      (qkvBias && "model.qkvBias") ||
      (ropeScaling === "llama3" && "model.ropeScaling=llama3");
    if (extra) throw refusal(`both model.qkNorm and ${extra}`, "llama.cpp's Qwen3 has only the first");
    return "qwen3";
  }
  // llama.cpp's Llama takes biases too, so it serves for whatever its Qwen2 cannot express.
  const isQwen2 = qkvBias && !experts && ropeScaling !== "llama3" && heads * headDim === hidden;
  return isQwen2 ? "qwen2" : "llama";
}

function refusal(setting: string, reason: string): InputError {
  return new InputError(`This model has ${setting}, which the format gguf cannot express: ${reason}.`);
}

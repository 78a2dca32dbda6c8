/** Gemma 3's config.json. It has a RoPE for each kind of layer, which versions 4 and 5 of transformers spell apart. */
import { InputError } from "../../errors.ts";
import { range } from "../../util/math.ts";
import { type Dialect, readDecoderConfig, writeDecoderConfig } from "../decoder/hugging-face.ts";
import { writeRope } from "../decoder/rope-config.ts";
import { DECODER_TIES, withoutSpares } from "../decoder/spare-weights.ts";
import { readActivation } from "../hugging-face/activations.ts";
import { asFloat, type Json, keysFor, notImplemented, Settings } from "../hugging-face/config-json.ts";
import type { HuggingFaceFormat } from "../hugging-face/format.ts";
import { type Gemma3Config, isGlobal } from "./config.ts";

const KEYS = {
  slidingWindow: "sliding_window",
  queryScalar: "query_pre_attn_scalar",
  localRopeTheta: "rope_local_base_freq",
};

function layerTypes(layers: number, globalEvery: number): string[] {
  return range(layers).map((layer) => (isGlobal({ globalEvery }, layer) ? "full_attention" : "sliding_attention"));
}

function readGlobalEvery(settings: Settings): unknown {
  const [listed, pattern] = [settings.get("layer_types"), settings.get("sliding_window_pattern")];
  if (!Array.isArray(listed)) return pattern;
  const layers = Number(settings.get("num_hidden_layers"));
  const every = listed.indexOf("full_attention") + 1 || Math.max(Number(pattern ?? 6), layers + 1);
  if (String(listed) === String(layerTypes(layers, every))) return every;
  throw notImplemented("layer_types", listed, "a pattern in which every so-manyth layer has full attention");
}

const dialect: Dialect<Gemma3Config> = {
  modelType: "gemma3_text",
  architecture: "Gemma3ForCausalLM",
  defaults: { context: 131_072, kvHeads: 4, headDim: 256, queryScalar: 256, slidingWindow: 4096 },
  hasQkNorm: true,
  read(settings) {
    settings.expect({
      attn_logit_softcapping: null,
      final_logit_softcapping: null,
      use_bidirectional_attention: false,
    });
    readActivation("hidden_activation", settings.get("hidden_activation") ?? "gelu_pytorch_tanh", ["gelu-tanh"]);
    settings.get("cache_implementation");
    return { ...settings.fields(KEYS), globalEvery: readGlobalEvery(settings) };
  },
  write(config) {
    const { layers, hidden, heads, globalEvery, localRopeTheta } = config;
    if (hidden % heads !== 0)
      throw new InputError(`Transformers needs Gemma's heads (${heads}) to divide its width (${hidden}).`);
    const local = { rope_type: "default", rope_theta: asFloat(localRopeTheta) };
    return {
      ...keysFor(KEYS, config),
      hidden_act: undefined,
      hidden_activation: "gelu_pytorch_tanh",
      layer_types: layerTypes(layers, globalEvery),
      sliding_window_pattern: globalEvery,
      rope_local_base_freq: local.rope_theta,
      rope_parameters: { full_attention: writeRope(config).rope_parameters, sliding_attention: local },
    };
  },
};

/** Rewrites version 5's two sets of RoPE settings as version 4 has them, which is how other decoders have theirs. */
function withOneRope(json: Json): Json {
  const sets = new Settings(new Settings(json).section("rope_parameters"));
  const local = new Settings(sets.section("sliding_attention"));
  local.expect({ rope_type: "default" });
  const theta = local.get("rope_theta") ?? json.rope_local_base_freq;
  const global = sets.section("full_attention");
  if (sets.unread().length > 0)
    throw notImplemented("rope_parameters", json.rope_parameters, "a set for each kind of layer");
  // Gemma's own key for the activation is another, and this one is not read.
  return { ...json, hidden_act: null, rope_parameters: global, rope_local_base_freq: theta };
}

export const gemma3Format: HuggingFaceFormat<Gemma3Config> = {
  modelTypes: [dialect.modelType, "gemma3"],
  peftTask: "CAUSAL_LM",
  ties: DECODER_TIES,
  readConfig(json) {
    if (json.model_type === dialect.modelType) return readDecoderConfig(withOneRope(json), dialect);
    throw new InputError(
      'This Gemma 3 also reads images, and only the text models ("gemma3_text": 270M and 1B) are implemented.',
    );
  },
  writeConfig: (config, tokenizer) => writeDecoderConfig(config, tokenizer, dialect),
  readWeights: withoutSpares,
};

/** What the config.json of every decoder has in common. */

import { byteTokenizer, type Tokenizer } from "../../data/tokenizer.ts";
import { InputError } from "../../errors.ts";
import type { ReadConfig } from "../family.ts";
import type { DecoderConfig } from "./config.ts";
import { asFloat, type Json, type KeyTable, notImplemented, Settings } from "./config-json.ts";
import { readRope, writeRope } from "./rope-config.ts";

/** One of transformers' model classes. */
export interface Dialect<Config extends DecoderConfig = DecoderConfig> {
  modelType: string;
  architecture: string;
  /** Transformers' own for the class, by our field names. */
  defaults: Json;
  /** The fields that follow from the keys that only this class has. */
  read(settings: Settings): Json;
  /** Those keys. It throws if the class cannot express the model. */
  write(config: Config): Json;
}

const KEYS: KeyTable = {
  layers: "num_hidden_layers",
  hidden: "hidden_size",
  heads: "num_attention_heads",
  kvHeads: "num_key_value_heads",
  headDim: "head_dim",
  ffn: "intermediate_size",
  vocab: "vocab_size",
  context: "max_position_embeddings",
  tieEmbeddings: "tie_word_embeddings",
};

const REQUIRED_KEYS = ["num_hidden_layers", "hidden_size", "num_attention_heads", "intermediate_size", "vocab_size"];

const FIXED: Json = { hidden_act: "silu", attention_bias: false, mlp_bias: false, attention_dropout: 0 };

/** Keys that do not change what the weights compute: bookkeeping, special tokens, and how other tools run a model. */
const HARMLESS = [
  /^_|_token_id$|_version$|^(torch_)?dtype$|^output_|^unsloth_/,
  /^(model_type|initializer_range|use_cache|return_dict|pretraining_tp|is_llama_config|transformers\.js_config)$/,
];

/** The key by which an exported config.json says that its tokens are bytes. */
const TOKENIZER_KEY = "shardlab_tokenizer";

/** The sequence length at which to evaluate a model that comes with no recipe, if its context allows. */
const DEFAULT_LENGTH = 512;

export function readDecoderConfig(json: Json, dialect: Omit<Dialect, "write">): ReadConfig {
  const settings = new Settings(json);
  const warnings = checkKind(settings, dialect.architecture);
  for (const key of REQUIRED_KEYS) settings.required(key);
  settings.expect(FIXED);

  const table = Object.entries({ ...KEYS, normEps: "rms_norm_eps" });
  const common = Object.fromEntries(table.map(([field, key]) => [field, settings.get(key)]));
  // A null here means one for each query head, whereas no key at all means the class's default.
  if (common.kvHeads === null) common.kvHeads = common.heads;
  const rope = readRope(settings, common.context ?? dialect.defaults.context);
  const given = Object.entries({ ...common, ...rope.fields, ...dialect.read(settings) });
  const model = { ...dialect.defaults, ...Object.fromEntries(given.filter(([, value]) => value != null)) };
  const seqLength = Math.min(Number(model.context) || DEFAULT_LENGTH, DEFAULT_LENGTH);
  const data = { seqLength, tokenizer: settings.get(TOKENIZER_KEY) ?? "none" };

  const unknown = [...settings.unread().filter((key) => !HARMLESS.some((kind) => kind.test(key))), ...rope.unread];
  if (unknown.length > 0) {
    const keys = unknown.map((key) => JSON.stringify(key)).join(", ");
    warnings.push(`Shardlab does not know ${keys}, and runs the model as a plain ${dialect.architecture}.`);
  }
  return { model: { ...model, norm: "rmsnorm" }, data, warnings };
}

/** Refuses what is not a language model with plain weights, and returns any warnings. */
function checkKind(settings: Settings, architecture: string): string[] {
  if (settings.get("quantization_config") != null) {
    throw new InputError('It has a "quantization_config", and quantized weights are not read. Use the original model.');
  }
  const names = [settings.get("architectures") ?? []].flat().map(String);
  if (names.length === 0 || names.some((name) => name.toLowerCase() === architecture.toLowerCase())) return [];
  if (!names.some((name) => name.endsWith("ForCausalLM"))) throw notImplemented("architectures", names, architecture);
  return [`The model was saved as ${names.join(", ")}, and runs as the ${architecture} that its "model_type" names.`];
}

export function writeDecoderConfig<Config extends DecoderConfig>(
  config: Config,
  tokenizer: Tokenizer | undefined,
  { modelType, architecture, write }: Dialect<Config>,
): Json {
  if (config.norm !== "rmsnorm") {
    throw new InputError(
      `Transformers' ${architecture} has RMSNorm only, and this model has model.norm=${config.norm}.`,
    );
  }
  const fields: Json = config;
  return {
    architectures: [architecture],
    model_type: modelType,
    ...Object.fromEntries(Object.entries(KEYS).map(([field, key]) => [key, fields[field]])),
    ...write(config),
    rms_norm_eps: asFloat(config.normEps),
    hidden_act: "silu",
    initializer_range: asFloat(config.initStd),
    ...writeRope(config),
    // For versions 4 and 5 of transformers.
    torch_dtype: "float32",
    dtype: "float32",
    ...(tokenizer && {
      bos_token_id: tokenizer.prefix[0] ?? null,
      eos_token_id: tokenizer.stops.length > 1 ? tokenizer.stops : (tokenizer.stops[0] ?? null),
    }),
    ...(tokenizer?.name === byteTokenizer.name && { [TOKENIZER_KEY]: byteTokenizer.name }),
  };
}

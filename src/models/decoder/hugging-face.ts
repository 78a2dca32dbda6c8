/** Reads and writes the keys that every decoder's config.json has. A `Dialect` adds those of one model class. */

import type { Tokenizer } from "../../data/tokenizer.ts";
import { InputError } from "../../errors.ts";
import { checkClass, commonKeys, readData, refuseQuantized, warnOfUnknown } from "../hugging-face/common-keys.ts";
import { asFloat, type Json, type KeyTable, keysFor, Settings, withoutNulls } from "../hugging-face/config-json.ts";
import type { ReadConfig } from "../hugging-face/format.ts";
import type { DecoderConfig } from "./config.ts";
import { readRope, writeRope } from "./rope-config.ts";

/** How one of transformers' model classes, such as MistralForCausalLM, spells its config. */
export interface Dialect<Config extends DecoderConfig = DecoderConfig> {
  modelType: string;
  architecture: string;
  /** The values that this class assumes for missing keys, by our field names. */
  defaults: Json;
  /** Whether the class has QK-norm, which it then always has. */
  hasQkNorm?: boolean;
  hasQkvBias?: boolean;
  /** Reads the keys that only this class has, and returns the fields that follow from them. */
  read(settings: Settings): Json;
  /** Returns those keys. It throws if the class cannot express the model. */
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

/** We implement only these values, and refuse a config that has others. */
const FIXED: Json = { hidden_act: "silu", attention_bias: false, mlp_bias: false };

export function readDecoderConfig(json: Json, dialect: Omit<Dialect, "write">): ReadConfig {
  const { architecture, defaults } = dialect;
  const settings = new Settings(json);
  refuseQuantized(settings);
  const warnings = checkClass(settings, architecture, /ForCausalLM$/);
  for (const key of REQUIRED_KEYS) settings.required(key);
  settings.expect(FIXED);

  const common = settings.fields({ ...KEYS, normEps: "rms_norm_eps" });
  // A null here means a key and value head for each query head, whereas a missing key means the class's default.
  if (settings.get(KEYS.kvHeads) === null) common.kvHeads = common.heads;
  // Nearly every config says 0, which leaves the field unset.
  const attentionDropout = settings.get("attention_dropout");
  if (attentionDropout !== 0) common.attentionDropout = attentionDropout;
  const rope = readRope(settings, common.context ?? defaults.context);
  const model = { ...defaults, ...withoutNulls({ ...common, ...rope.fields, ...dialect.read(settings) }) };
  const data = readData(settings, model.context);
  warnings.push(...warnOfUnknown([...settings.unread(), ...rope.unread], architecture));
  return { model: { ...model, norm: "rmsnorm", ...(dialect.hasQkNorm && { qkNorm: true }) }, data, warnings };
}

export function writeDecoderConfig<Config extends DecoderConfig>(
  config: Config,
  tokenizer: Tokenizer | undefined,
  { modelType, architecture, hasQkNorm = false, hasQkvBias, write }: Dialect<Config>,
): Json {
  if (config.norm !== "rmsnorm") {
    throw new InputError(
      `Transformers' ${architecture} has RMSNorm only, and this model has model.norm=${config.norm}.`,
    );
  }
  if (Boolean(config.qkNorm) !== hasQkNorm) {
    throw new InputError(
      `Transformers' ${architecture} has ${hasQkNorm ? "" : "no "}QK-norm, and this model has model.qkNorm=${!hasQkNorm}.`,
    );
  }
  if (config.qkvBias && !hasQkvBias) {
    throw new InputError(`Transformers' ${architecture} has no biases, and this model has model.qkvBias=true.`);
  }
  return {
    ...commonKeys(modelType, architecture, tokenizer),
    ...keysFor(KEYS, config),
    rms_norm_eps: asFloat(config.normEps),
    hidden_act: "silu",
    initializer_range: asFloat(config.initStd),
    ...(config.attentionDropout ? { attention_dropout: config.attentionDropout } : {}),
    ...writeRope(config),
    ...write(config),
  };
}

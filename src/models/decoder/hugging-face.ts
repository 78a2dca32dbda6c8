/** What Llama's and Mixtral's config.json have in common. */

import { byteTokenizer, type Tokenizer } from "../../data/tokenizer.ts";
import { InputError } from "../../errors.ts";
import type { StoredRecipe } from "../family.ts";
import type { DecoderConfig } from "./config.ts";

type Json = Record<string, unknown>;

/** Our field, and its key in config.json. */
export type KeyTable = Record<string, string>;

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
  normEps: "rms_norm_eps",
};

const REQUIRED_KEYS = ["num_hidden_layers", "hidden_size", "num_attention_heads", "intermediate_size", "vocab_size"];

/** Settings of which we implement one value only. A config may also leave them out. */
const FIXED: Json = { hidden_act: "silu", attention_bias: false, mlp_bias: false, attention_dropout: 0 };

/** The key by which an exported config.json says that its tokens are bytes. */
const TOKENIZER_KEY = "shardlab_tokenizer";

/** The sequence length at which to evaluate a model that comes with no recipe, if its context allows. */
const DEFAULT_LENGTH = 512;

const FLOAT_FIELDS = ["normEps", "ropeTheta", "initStd", "auxLoss"];

/** Transformers checks types, and to Python a JSON 0 is not a float. */
function asFloat(value: number): unknown {
  return Number.isInteger(value)
    ? (JSON as unknown as { rawJSON(text: string): unknown }).rawJSON(value.toFixed(1))
    : value;
}

/** `defaults` are transformers' own for the family, by our field names. */
export function readDecoderConfig(json: Json, keys: KeyTable, defaults: Json, fixed: Json = {}): StoredRecipe {
  const missing = REQUIRED_KEYS.find((key) => json[key] == null);
  if (missing) throw new InputError(`"${missing}" is missing.`);
  // Version 5 of transformers moved rope_theta and rope_scaling into rope_parameters.
  const rope = { ...(json.rope_scaling as Json), ...(json.rope_parameters as Json) };
  const settings: Json = { ...json, ...rope, rope_type: rope.rope_type ?? rope.type };
  for (const [key, value] of Object.entries({ ...FIXED, ...fixed, rope_type: "default", partial_rotary_factor: 1 })) {
    if ((settings[key] ?? value) !== value) {
      throw new InputError(
        `"${key}" is ${JSON.stringify(settings[key])}, but only ${JSON.stringify(value)} is implemented.`,
      );
    }
  }
  const table = Object.entries({ ...KEYS, ...keys, ropeTheta: "rope_theta" });
  const model = Object.fromEntries(table.map(([field, key]) => [field, settings[key] ?? defaults[field]]));
  const seqLength = Math.min(Number(model.context) || DEFAULT_LENGTH, DEFAULT_LENGTH);
  return { model: { ...model, norm: "rmsnorm" }, data: { seqLength, tokenizer: json[TOKENIZER_KEY] ?? "none" } };
}

export function writeDecoderConfig(
  config: DecoderConfig,
  tokenizer: Tokenizer | undefined,
  architecture: string,
  keys: KeyTable = {},
): Json {
  if (config.norm !== "rmsnorm") {
    throw new InputError(
      `Transformers' ${architecture} has RMSNorm only, and this model has model.norm=${config.norm}.`,
    );
  }
  const fields: Json = Object.fromEntries(
    Object.entries(config).map(([field, value]) => [
      field,
      FLOAT_FIELDS.includes(field) ? asFloat(Number(value)) : value,
    ]),
  );
  return {
    architectures: [architecture],
    model_type: config.type,
    ...Object.fromEntries(Object.entries({ ...KEYS, ...keys }).map(([field, key]) => [key, fields[field]])),
    hidden_act: "silu",
    initializer_range: fields.initStd,
    // Each of these is written twice, for versions 4 and 5 of transformers.
    rope_theta: fields.ropeTheta,
    rope_parameters: { rope_type: "default", rope_theta: fields.ropeTheta },
    torch_dtype: "float32",
    dtype: "float32",
    ...(tokenizer && {
      bos_token_id: tokenizer.prefix[0] ?? null,
      eos_token_id: tokenizer.stops.length > 1 ? tokenizer.stops : (tokenizer.stops[0] ?? null),
    }),
    ...(tokenizer?.name === byteTokenizer.name && { [TOKENIZER_KEY]: byteTokenizer.name }),
  };
}

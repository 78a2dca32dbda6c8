/** RoPE in a config.json. Version 5 of transformers moved rope_theta and rope_scaling into rope_parameters. */
import { InputError } from "../../errors.ts";
import { attentionFactor, yarnTemperature } from "../../kernels/rope/scaling.ts";
import { asFloat, type Json, notImplemented, Settings } from "../hugging-face/config-json.ts";
import type { DecoderConfig } from "./config.ts";

/** Returns the recipe's fields, and the keys that gave none. `context` is the model's context length. */
export function readRope(settings: Settings, context: unknown): { fields: Json; unread: string[] } {
  // As in transformers, the older key wins: it is the one that people add by hand.
  const section = ["rope_parameters", "rope_scaling"].map((key) => sectionOf(settings, key));
  const rope = new Settings({ ...section[0], ...section[1] });
  for (const place of [settings, rope]) place.expect({ partial_rotary_factor: 1, rope_interleaved: false });
  const [ropeTheta, ownTheta] = [settings.get("rope_theta"), rope.get("rope_theta")];
  const [olderType, ownType] = [rope.get("type"), rope.get("rope_type")];
  const type = section[1].rope_type ?? section[1].type ?? ownType ?? olderType ?? "default";

  const fields: Json = { ropeTheta: ownTheta ?? ropeTheta };
  if (type !== "default") {
    if (type !== "linear" && type !== "llama3" && type !== "yarn") {
      throw notImplemented("rope_type", type, "default, linear, llama3 or yarn");
    }
    Object.assign(fields, { ropeScaling: type, ropeFactor: rope.required("factor") });
  }
  if (type === "llama3") {
    fields.ropeLowFreqFactor = rope.required("low_freq_factor");
    fields.ropeHighFreqFactor = rope.required("high_freq_factor");
    fields.ropeOriginalContext = rope.get("original_max_position_embeddings") ?? context;
  }
  if (type === "yarn") Object.assign(fields, readYarn(rope, context));
  return { fields, unread: rope.unread() };
}

function readYarn(rope: Settings, context: unknown): Json {
  rope.expect({ truncate: true });
  // DeepSeek gives the attention factor as the ratio of two temperatures.
  const [above, below] = ["mscale", "mscale_all_dim"].map((key) => Number(rope.get(key) ?? 0));
  const temperature = (strength: number): number => yarnTemperature(Number(rope.get("factor")), strength);
  return {
    ropeLowFreqFactor: rope.get("beta_slow") || 1,
    ropeHighFreqFactor: rope.get("beta_fast") || 32,
    ropeOriginalContext: rope.get("original_max_position_embeddings") ?? context,
    ropeAttentionFactor:
      rope.get("attention_factor") ?? (above && below ? temperature(above) / temperature(below) : undefined),
  };
}

function sectionOf(settings: Settings, key: string): Json {
  const section = settings.get(key) ?? {};
  if (typeof section === "object" && !Array.isArray(section)) {
    if (Object.values(section).every((value) => value === null || typeof value !== "object")) return section as Json;
  }
  throw new InputError(`"${key}" is ${JSON.stringify(section)}, but must be one set of settings, for all layers.`);
}

/** Writes both spellings, so that either version of transformers can read the file. `more` are keys for YaRN. */
export function writeRope(config: DecoderConfig, more: Json = {}): Json {
  const { ropeScaling: type } = config;
  const scaling = type !== "none" && {
    rope_type: type,
    factor: asFloat(config.ropeFactor),
    ...(type === "llama3" && {
      low_freq_factor: asFloat(config.ropeLowFreqFactor),
      high_freq_factor: asFloat(config.ropeHighFreqFactor),
      original_max_position_embeddings: config.ropeOriginalContext,
    }),
    ...(type === "yarn" && {
      beta_slow: asFloat(config.ropeLowFreqFactor),
      beta_fast: asFloat(config.ropeHighFreqFactor),
      original_max_position_embeddings: config.ropeOriginalContext,
      attention_factor: asFloat(attentionFactor(config)),
      ...more,
    }),
  };
  const theta = { rope_theta: asFloat(config.ropeTheta) };
  return {
    ...theta,
    ...(scaling && { rope_scaling: scaling }),
    rope_parameters: { rope_type: "default", ...scaling, ...theta },
  };
}

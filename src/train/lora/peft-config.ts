/** Reads PEFT's adapter_config.json. Each key is honoured, known to change nothing, or refused. */

import { z } from "zod";
import { InputError } from "../../errors.ts";
import { isHubPath } from "../../io/hub/name.ts";
import { isOccupied, type Store } from "../../io/store/store.ts";
import { readJson } from "../../io/text/text.ts";
import { MANIFEST } from "../checkpoint/manifest.ts";

export const ADAPTER_CONFIG = "adapter_config.json";

/** The advice for any adapter that PEFT can load and we cannot. */
export const MERGE_IN_PYTHON =
  "In Python, load the adapter on its base, call merge_and_unload() and save_pretrained(), and give that folder.";

const tokenIndices = z.array(z.int().nonnegative());

/** The keys that say which tensors of the base an adapter has replaced. See base-changes.ts. */
export const changesSchema = z.object({
  bias: z.enum(["none", "all", "lora_only"]).optional(),
  modules_to_save: z.array(z.string()).nullish(),
  trainable_token_indices: z.union([tokenIndices, z.record(z.string(), tokenIndices)]).nullish(),
  ensure_weight_tying: z.boolean().nullish(),
});

const configSchema = z.looseObject({
  peft_type: z.literal("LORA"),
  base_model_name_or_path: z.string().nullish(),
  revision: z.string().nullish(),
  r: z.int().min(1).max(1024),
  lora_alpha: z.number().positive(),
  lora_dropout: z.number().min(0).lt(1).default(0),
  use_rslora: z.boolean().nullish(),
  init_lora_weights: z.union([z.boolean(), z.string()]).default(true),
  ...changesSchema.shape,
});

export type PeftConfig = z.infer<typeof configSchema>;

/** Any key that is neither here nor above must be unset. */
const HARMLESS = [
  // The tensors say which modules are adapted.
  /^(target_modules|exclude_modules|layers_to_transform|layers_pattern)$/,
  /^(task_type|inference_mode|auto_mapping|peft_version|megatron_core|qalora_group_size|runtime_config)$/,
  // This says how the base's own matrices are stored. The factors are stored alike either way.
  /^fan_in_fan_out$/,
  // These count only with the "init_lora_weights" of the same name.
  /^(eva|corda|astra|loftq|lora_ga)_config$/,
];

/** The ways to start an adapter that leave its base as it was. */
const PLAIN_START = /^(true|false|gaussian|eva|orthogonal|mica)$/i;
/** These subtract the adapter's first value from the base, and PEFT can convert them to plain LoRA. */
const RESIDUAL_START = /^(pissa|olora|corda|astra|lora_ga)/i;

export async function readPeftConfig(store: Store, folder: string): Promise<PeftConfig> {
  const path = `${folder}/${ADAPTER_CONFIG}`;
  const json = (await readJson(store, path)) as Record<string, unknown> | null;
  const refusal = (key: string, cause: string): InputError =>
    new InputError(`${path}: "${key}" is ${JSON.stringify(json?.[key])?.slice(0, 80) ?? "missing"}. ${cause}`);
  const notPlain = `Only plain LoRA is implemented. ${MERGE_IN_PYTHON}`;

  const { data: config, error } = configSchema.safeParse(json);
  if (error) {
    const [{ path: keys, message }] = error.issues;
    const key = String(keys[0] ?? "peft_type");
    throw refusal(key, key === "peft_type" ? notPlain : `${message}.`);
  }
  const start = String(config.init_lora_weights);
  if (!PLAIN_START.test(start)) {
    const conversion = RESIDUAL_START.test(start)
      ? " Or have PEFT convert it to plain LoRA, by saving it with path_initial_model_for_weight_conversion."
      : "";
    const cause = "That method changes the base's weights as it starts, and the adapter's folder does not hold them.";
    throw refusal("init_lora_weights", `${cause} ${MERGE_IN_PYTHON}${conversion}`);
  }
  const isUnset = (value: unknown): boolean => !value || (typeof value === "object" && Object.keys(value).length === 0);
  const stray = Object.keys(config).find(
    (key) => !(key in configSchema.shape || HARMLESS.some((kind) => kind.test(key)) || isUnset(config[key])),
  );
  if (stray) throw refusal(stray, notPlain);
  return config;
}

/** What a Hugging Face model, an adapter, a checkpoint and a run have in their folders. */
const SIGNS_OF_A_MODEL = ["config.json", ADAPTER_CONFIG, MANIFEST, "checkpoints"];

/** PEFT writes a folder's path and a name on the hub alike. An adapter from the hub may not choose a local folder. */
export async function locateBase(store: Store, folder: string, config: PeftConfig): Promise<string> {
  const { base_model_name_or_path: name, revision } = config;
  const where = `base_model_name_or_path in ${isHubPath(folder) ? "a downloaded copy of " : ""}${ADAPTER_CONFIG}`;
  if (!name) {
    throw new InputError(
      `${folder} does not say which model it adapts. Set ${where} to that model's folder, or to its name on the hub.`,
    );
  }
  const places = isHubPath(folder) ? [] : [name, `${folder}/${name}`];
  // The hub's oldest models are named without an organisation.
  const mayBeOnHub = /^(\w[\w.-]*\/)?\w[\w.-]*$/.test(name);
  // Any folder may happen to have the name, so one that holds a model comes first, and then the hub.
  for (const sign of mayBeOnHub ? SIGNS_OF_A_MODEL : [...SIGNS_OF_A_MODEL, ""]) {
    for (const place of places) {
      if ((await store.stat(`${place}/${sign}`)) && !(mayBeOnHub && (await adapts(store, place, name)))) return place;
    }
  }
  // A name such as runs/old, beside other things in runs/, is a folder that is gone.
  const isGone = !isHubPath(folder) && !(await store.stat(name)) && (await isOccupied(store, name.split("/")[0]));
  if (mayBeOnHub && !isGone) return `hf://${name}${revision ? `@${revision}` : ""}`;
  const hint = mayBeOnHub ? `, to hf://${name} if it is on the hub` : "";
  throw new InputError(`The base of ${folder}, ${name}, does not exist. Correct ${where}${hint}.`);
}

/** Adapters are often saved in a folder that is named after their base, and such a folder is not that base. */
async function adapts(store: Store, folder: string, base: string): Promise<boolean> {
  const path = `${folder}/${ADAPTER_CONFIG}`;
  const json = (await store.stat(path)) && ((await readJson(store, path)) as Partial<PeftConfig> | null);
  return json?.base_model_name_or_path === base;
}

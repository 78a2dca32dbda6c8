/** The folder that Hugging Face's PEFT saves and loads: adapter_config.json and adapter_model.safetensors. */

import { z } from "zod";
import { InputError } from "../../errors.ts";
import { isHubPath, toHubName } from "../../io/hub-name.ts";
import { openSafetensors, type TensorSource, writeTensors } from "../../io/safetensors.ts";
import type { Store } from "../../io/store.ts";
import { readJson, writeJson } from "../../io/text.ts";
import { renamed } from "../../models/hugging-face/tensor-views.ts";
import { familyOf } from "../../models/registry.ts";
import type { Recipe } from "../recipe-fields.ts";
import { weightSpecs } from "../stages.ts";
import { adaptedModules, adapterSpecs } from "./adapter.ts";
import { isFactor, isTarget, moduleNameOf } from "./names.ts";

export const ADAPTER_CONFIG = "adapter_config.json";
const ADAPTER_WEIGHTS = "adapter_model.safetensors";
const PREFIX = "base_model.model.";

const configSchema = z.looseObject({
  peft_type: z.literal("LORA"),
  base_model_name_or_path: z.string().min(1),
  revision: z.string().nullish(),
  r: z.int().min(1).max(1024),
  lora_alpha: z.number().positive(),
  lora_dropout: z.number().min(0).lt(1).default(0),
  use_rslora: z.boolean().nullish(),
  bias: z.literal("none").optional(),
  // The other ways to start an adapter also change its base.
  init_lora_weights: z.union([z.boolean(), z.enum(["gaussian", "eva", "orthogonal"])]).optional(),
});

/** The tensors say which modules are adapted. Any key that is neither here nor above must be unset. */
const HARMLESS =
  /^(target_modules|exclude_modules|layers_to_transform|layers_pattern|task_type|inference_mode|auto_mapping|peft_version|megatron_core|qalora_group_size|eva_config)$/;

export interface PeftAdapter {
  /** The path of its base. */
  base: string;
  /** Its tensors under the names of that model, and its recipe fields. */
  on(model: Recipe["model"]): { tensors: TensorSource; lora: Recipe["lora"] };
}

export async function openPeft(store: Store, folder: string): Promise<PeftAdapter> {
  const config = await readConfig(store, `${folder}/${ADAPTER_CONFIG}`);
  const file = await openSafetensors(store, `${folder}/${ADAPTER_WEIGHTS}`);
  // PEFT also saves a copy of an output projection that it adapts.
  const stored = [...file.shapes].filter(([name]) => !name.endsWith(".base_layer.weight"));
  const [stray] = stored.find(([name]) => !name.startsWith(PREFIX) || !isFactor(name)) ?? [];
  if (stray) throw new InputError(`${file.path} has ${stray}, but only LoRA on linear layers is implemented.`);
  const { r: rank, lora_alpha: alpha, lora_dropout: dropout } = config;
  const lora = { rank, alpha: config.use_rslora ? alpha * Math.sqrt(rank) : alpha, dropout };
  return {
    base: await locateBase(store, folder, config),
    on(model) {
      const ours = peftNamesOf(model).map(([own, theirs]): [string, string] => [theirs, own]);
      const tensors = renamed({ ...file, shapes: new Map(stored) }, (name) =>
        restarted(name.slice(PREFIX.length), ours),
      );
      const modules = [...new Set([...tensors.shapes.keys()].map(moduleNameOf))];
      return { tensors, lora: { ...lora, targets: shortest(modules, model).join() } };
    },
  };
}

export async function writePeft(
  store: Store,
  folder: string,
  recipe: Recipe,
  weights: TensorSource,
  base: string,
): Promise<void> {
  const { model, lora } = recipe;
  const theirName = (name: string): string => restarted(name, peftNamesOf(model));
  const adapter = { ...weights, shapes: new Map(adapterSpecs(recipe).map(({ name, shape }) => [name, shape])) };
  const stored = renamed(adapter, (name) => PREFIX + theirName(name));
  const specs = [...stored.shapes].map(([name, shape]) => ({ name, shape }));
  await writeTensors(store, `${folder}/${ADAPTER_WEIGHTS}`, specs, (name) => stored.read(name));
  const [name, revision = null] = isHubPath(base) ? toHubName(base).slice("hf://".length).split("@") : [base];
  await writeJson(store, `${folder}/${ADAPTER_CONFIG}`, {
    peft_type: "LORA",
    task_type: familyOf(model.type).huggingFace.peftTask ?? null,
    base_model_name_or_path: name,
    revision,
    r: lora.rank,
    lora_alpha: lora.alpha,
    lora_dropout: lora.dropout,
    target_modules: shortest(adaptedModules(recipe), model).map(theirName),
    bias: "none",
    inference_mode: true,
  });
}

async function readConfig(store: Store, path: string): Promise<z.infer<typeof configSchema>> {
  const json = (await readJson(store, path)) as Record<string, unknown> | null;
  const config = configSchema.safeParse(json);
  const isUnset = (value: unknown): boolean => !value || (typeof value === "object" && Object.keys(value).length === 0);
  const key = config.success
    ? Object.keys(config.data).find(
        (name) => !(name in configSchema.shape || HARMLESS.test(name) || isUnset(json?.[name])),
      )
    : String(config.error.issues[0].path[0] ?? "peft_type");
  if (config.success && !key) return config.data;
  const value = JSON.stringify(json?.[key as string])?.slice(0, 80) ?? "missing";
  const cause = config.success ? "Only plain LoRA is implemented" : config.error.issues[0].message;
  throw new InputError(`${path}: "${key}" is ${value}. ${cause}.`);
}

/** PEFT writes a folder's path and a name on the hub alike. An adapter from the hub may not choose a local folder. */
async function locateBase(store: Store, folder: string, config: z.infer<typeof configSchema>): Promise<string> {
  const { base_model_name_or_path: name, revision } = config;
  for (const path of isHubPath(folder) ? [] : [name, `${folder}/${name}`]) if (await store.stat(path)) return path;
  const isLocal = !isHubPath(folder) && (await store.stat(name.split("/")[0]));
  if (!isLocal && /^\w[\w.-]*\/\w[\w.-]*$/.test(name)) return `hf://${name}${revision ? `@${revision}` : ""}`;
  throw new InputError(
    `The base of ${folder}, ${name}, does not exist. Correct base_model_name_or_path in ${ADAPTER_CONFIG}.`,
  );
}

/** The modules' last names, such as q_proj, if those pick no others. A number would also pick a whole layer. */
function shortest(modules: string[], model: Recipe["model"]): string[] {
  const ends = [...new Set(modules.map((module) => module.split(".").at(-1) as string))];
  const picked = weightSpecs(model).filter(({ name }) => isTarget(moduleNameOf(name), ends.join()));
  return picked.length === modules.length && !ends.some((end) => /^\d+$/.test(end)) ? ends : modules;
}

function peftNamesOf(model: Recipe["model"]): [string, string][] {
  return Object.entries(familyOf(model.type).huggingFace.peftNames ?? {});
}

/** The name with its start replaced, if it has one of these. */
function restarted(name: string, starts: readonly [from: string, to: string][]): string {
  const [from = "", to = ""] = starts.find(([start]) => name.startsWith(start)) ?? [];
  return to + name.slice(from.length);
}

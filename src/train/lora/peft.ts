/** The folder that Hugging Face's PEFT saves and loads: adapter_config.json and adapter_model.safetensors. */

import { InputError } from "../../errors.ts";
import { architectureOf } from "../../families.ts";
import { isHubPath, toHubName } from "../../io/hub/name.ts";
import type { Store } from "../../io/store/store.ts";
import { openSafetensors, type TensorSource, writeTensors } from "../../io/tensors/safetensors.ts";
import { writeJson } from "../../io/text/text.ts";
import { hiding, renamed } from "../../models/hugging-face/tensor-views.ts";
import { weightSpecs } from "../blocks.ts";
import type { Recipe } from "../recipe/fields.ts";
import { adaptedModules, adapterSpecs, linearModules, together } from "./adapter.ts";
import { type BaseModel, changedBase } from "./base-changes.ts";
import { ALL_LINEAR, FACTOR, isFactor, isTarget, moduleNameOf } from "./names.ts";
import { ADAPTER_CONFIG, changesSchema, locateBase, MERGE_IN_PYTHON, readPeftConfig } from "./peft-config.ts";

const ADAPTER_WEIGHTS = "adapter_model.safetensors";
const PICKLED_WEIGHTS = "adapter_model.bin";
const PREFIX = "base_model.model.";

/** Transformers 5 holds a layer's experts as two tensors and its router as a third, and none is a linear layer. */
const FUSED_IN_TRANSFORMERS = /\.block_sparse_moe\.|\.mlp\.(experts\.|gate$)/;

/** All that an adapter holds beside its factors, as PEFT saved it, so that an export can hand it back. */
export interface PeftExtras {
  tensors: TensorSource;
  keys: Record<string, unknown>;
}

export interface PeftAdapter {
  /** The path of its base. */
  base: string;
  extras: PeftExtras;
  /** Lays it on a base. That gives its factors under our names, its recipe fields, and the base if it changes that. */
  on(base: BaseModel): Promise<{ factors: TensorSource; lora: Recipe["lora"]; changed?: BaseModel }>;
}

export async function openPeft(store: Store, folder: string): Promise<PeftAdapter> {
  const config = await readPeftConfig(store, folder);
  const file = await openSafetensors(store, await findAdapterWeights(store, folder));
  const extras = { tensors: hiding(file, FACTOR), keys: changesSchema.parse(config) };
  const { r: rank, lora_alpha: alpha, lora_dropout: dropout } = config;
  const lora = { rank, alpha: config.use_rslora ? alpha * Math.sqrt(rank) : alpha, dropout, targets: ALL_LINEAR };
  return {
    base: await locateBase(store, folder, config),
    extras,
    async on(base) {
      const ours = peftNamesOf(base.model).map(([own, theirs]): [string, string] => [theirs, own]);
      const ourName = (name: string): string => replacePrefix(replacePrefix(name, [[PREFIX, ""]]), ours);
      const shapes = new Map([...file.shapes].filter(([name]) => isFactor(name)));
      const { peftLayout } = architectureOf(base.model).huggingFace;
      const asOurs = (source: TensorSource): TensorSource => {
        const named = renamed(source, ourName);
        return peftLayout?.read(named, base.model) ?? named;
      };
      const factors = asOurs({ ...file, shapes });
      const modules = [...new Set([...factors.shapes.keys()].map(moduleNameOf))];
      if (modules.length === 0) throw new InputError(`${file.path} has no LoRA on a linear layer. ${MERGE_IN_PYTHON}`);
      const changed = await changedBase(base, asOurs(extras.tensors), modules, config);

      const { model } = changed ?? base;
      const linear = new Set(linearModules({ model, lora }));
      const stray = modules.find((module) => !linear.has(module));
      if (stray) {
        throw new InputError(
          `${file.path} adapts ${stray}, which is no linear layer of its base. If that is the right base: ${MERGE_IN_PYTHON}`,
        );
      }
      return { factors, changed, lora: { ...lora, targets: shortest(modules, model).join() } };
    },
  };
}

export async function findAdapterWeights(store: Store, folder: string): Promise<string> {
  if (!(await store.stat(`${folder}/${ADAPTER_WEIGHTS}`)) && (await store.stat(`${folder}/${PICKLED_WEIGHTS}`))) {
    throw new InputError(
      `${folder} has only pickled weights (${PICKLED_WEIGHTS}), which need Python to read. Load the adapter with ` +
        `PeftModel.from_pretrained and call save_pretrained, which writes ${ADAPTER_WEIGHTS}.`,
    );
  }
  return `${folder}/${ADAPTER_WEIGHTS}`;
}

/**
 * PEFT passes over the tensors of a module that it cannot find, so such an adapter would load and do next to nothing.
 */
export function checkPeftLoads(recipe: Recipe, path: string): void {
  const fused = adaptedModules(recipe).find((module) => FUSED_IN_TRANSFORMERS.test(module));
  if (!fused) return;
  throw new InputError(
    `${path} adapts experts or their router (${fused}). Transformers 5 has no linear layers for those, and PEFT may ` +
      "leave their adapters out with no error. Export it with --format hf, which merges the adapter into the model.",
  );
}

export async function writePeft(
  store: Store,
  folder: string,
  recipe: Recipe,
  weights: TensorSource,
  base: string,
  extras?: PeftExtras,
): Promise<void> {
  const { model, lora } = recipe;
  const theirName = (name: string): string => replacePrefix(name, peftNamesOf(model));
  const adapter = { ...weights, shapes: new Map(adapterSpecs(recipe).map(({ name, shape }) => [name, shape])) };
  const { peftTask = null, peftLayout } = architectureOf(model).huggingFace;
  const factors = renamed(peftLayout?.write(adapter, model) ?? adapter, (name) => PREFIX + theirName(name));
  const stored = extras ? together(extras.tensors, factors) : factors;
  const specs = [...stored.shapes].map(([name, shape]) => ({ name, shape }));
  await writeTensors(store, `${folder}/${ADAPTER_WEIGHTS}`, specs, (name) => stored.read(name));
  const [name, revision = null] = isHubPath(base) ? toHubName(base).slice("hf://".length).split("@") : [base];
  await writeJson(store, `${folder}/${ADAPTER_CONFIG}`, {
    peft_type: "LORA",
    task_type: peftTask,
    base_model_name_or_path: name,
    revision,
    r: lora.rank,
    lora_alpha: lora.alpha,
    lora_dropout: lora.dropout,
    target_modules: shortest(adaptedModules(recipe), model).map(theirName),
    bias: "none",
    ...peftLayout?.keys,
    ...extras?.keys,
    inference_mode: true,
  });
}

/** The modules' last names, such as q_proj, if those pick no others. A number would also pick a whole layer. */
function shortest(modules: string[], model: Recipe["model"]): string[] {
  const ends = [...new Set(modules.map((module) => module.split(".").at(-1) as string))];
  const picked = weightSpecs(model).filter(({ name }) => isTarget(moduleNameOf(name), ends.join()));
  return picked.length === modules.length && !ends.some((end) => /^\d+$/.test(end)) ? ends : modules;
}

function peftNamesOf(model: Recipe["model"]): [string, string][] {
  return Object.entries(architectureOf(model).huggingFace.peftNames ?? {});
}

function replacePrefix(name: string, starts: readonly [from: string, to: string][]): string {
  const [from = "", to = ""] = starts.find(([start]) => name.startsWith(start)) ?? [];
  return to + name.slice(from.length);
}

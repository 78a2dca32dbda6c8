/** Exports a model for other tools: a Hugging Face model, a PEFT adapter, a GGUF file or a torchrun job. It needs no GPU. */
import { GENERATION } from "../../data/tokenizers/generation.ts";
import { saveTokenizer } from "../../data/tokenizers/open.ts";
import { withEndOfTurn } from "../../data/tokenizers/stops.ts";
import { InputError } from "../../errors.ts";
import { architectureOf } from "../../families.ts";
import { oneOf, parseOptions } from "../../fields.ts";
import type { FileOptions } from "../../io/host.ts";
import { isOccupied, type Store } from "../../io/store/store.ts";
import { DTYPES, type Dtype, type FloatDtype } from "../../io/tensors/dtypes.ts";
import { writeTensors } from "../../io/tensors/safetensors.ts";
import { writeJson } from "../../io/text/text.ts";
import { weightSpecs } from "../blocks.ts";
import { checkPeftLoads, writePeft } from "../lora/peft.ts";
import { TORCHRUN_OPTIONS, type TorchrunOptions } from "../torchrun/options.ts";
import { CONFIG, findCheckpoint, MissingBase, merged, openSource, type Source, sourceOf, withEma } from "./source.ts";
import { generationOf, withSpecialIds } from "./special-ids.ts";

export const EXPORT_FORMATS = ["hf", "peft", "gguf", "torchrun"] as const;
export type ExportFormat = (typeof EXPORT_FORMATS)[number];

export interface ExportOptions extends TorchrunOptions {
  format?: ExportFormat;
  /** The type of the weights in the formats "hf" and "gguf", by default "f32". Only "gguf" has "q8_0". */
  dtype?: Dtype;
}

const TORCH_DTYPES: Record<FloatDtype, string> = { f32: "float32", bf16: "bfloat16", f16: "float16" };

/**
 * Opens a source in order to export its adapter alone. A checkpoint has the adapter, the tokenizer and the base's name,
 * so the base is opened only to learn where it is today. If it is gone, the factors are the result's only weights.
 */
export async function openForPeft(store: Store, path: string): Promise<Source> {
  const saved = await findCheckpoint(store, path);
  if (!saved) return openSource(store, path);
  const { folder, recipe, weights, ema, tokenizer, base, warnings = [] } = saved;
  // Tensors that an earlier adapter replaced belong in the export too, and only that adapter's folder has them.
  if (!base || base.hasChanges) return sourceOf(store, saved, {});
  const alone = { path: folder, recipe, weights, ema, tokenizer, base, warnings };
  if (base.pinned) return alone;
  return sourceOf(store, saved, {}).catch((error) => {
    if (!(error instanceof MissingBase)) throw error;
    const warning = `The adapter names ${base.path} as its base, but the weights that it was trained on are not there. It fits no others.`;
    return { ...alone, warnings: [...warnings, warning] };
  });
}

/** It returns what the user should hear about the folder. */
export async function exportSource(
  store: Store,
  saved: Source,
  folder: string,
  options: ExportOptions,
  files: FileOptions,
): Promise<string[]> {
  const fields = {
    format: oneOf(...EXPORT_FORMATS).default("hf"),
    dtype: oneOf(...DTYPES).optional(),
    ...TORCHRUN_OPTIONS,
  };
  const { format, dtype, ...job } = parseOptions(fields, options);
  const [stray] = Object.entries(job).find(([, value]) => value !== undefined) ?? [];
  if (stray && format !== "torchrun") {
    throw new InputError(`The option ${stray} has no bearing on the format ${format}. Drop it, or use torchrun.`);
  }
  if (dtype && format !== "hf" && format !== "gguf") {
    throw new InputError(`The option dtype has no bearing on the format ${format}. Drop it, or use hf or gguf.`);
  }
  if (folder === "") throw new InputError("The folder's path is empty. Give a folder's name.");
  if (await isOccupied(store, folder)) {
    throw new InputError(`${folder} exists and is not empty. Choose a new or empty folder.`);
  }
  const source = { ...saved, tokenizer: saved.tokenizer && withEndOfTurn(saved.tokenizer) };
  if (format === "torchrun") {
    const { writeTorchrun } = await import("../torchrun/folder.ts");
    return writeTorchrun(store, source, folder, job, files);
  }
  if (format === "gguf") {
    const { exportGguf } = await import("../gguf/export.ts");
    return exportGguf(store, source, folder, dtype ?? "f32");
  }
  return format === "peft" ? exportAdapter(store, source, folder) : exportModel(store, source, folder, dtype ?? "f32");
}

async function exportModel(store: Store, source: Source, folder: string, dtype: Dtype): Promise<string[]> {
  if (dtype === "q8_0") throw new InputError("Only the format gguf has the dtype q8_0. For hf, use f32, bf16 or f16.");
  const { recipe, weights, tokenizer } = merged(source);
  const { model } = recipe;
  const { writeConfig, writeWeights, otherFiles = {} } = architectureOf(model).huggingFace;
  const { generation: inherited, warnings } = await generationOf(store, source);
  const { config, generation } = withSpecialIds(writeConfig(model, tokenizer), inherited, tokenizer);
  const own = { ...weights, shapes: new Map(weightSpecs(model).map(({ name, shape }) => [name, shape])) };
  const stored = writeWeights?.(own, model) ?? own;
  // A router's bias moves in steps that bf16 is too coarse for, so it stays f32.
  const biases = new Set(
    weightSpecs(model).flatMap(({ name, balanceRate }) => (balanceRate === undefined ? [] : name)),
  );
  const specs = [...stored.shapes].map(([name, shape]) => ({
    name,
    shape,
    storedAs: biases.has(name) ? "f32" : dtype,
  }));
  await writeTensors(store, `${folder}/model.safetensors`, specs, (name) => stored.read(name));
  for (const [file, { write }] of Object.entries(otherFiles)) await writeJson(store, `${folder}/${file}`, write(model));
  if (tokenizer) await saveTokenizer(store, folder, tokenizer);
  if (generation) await writeJson(store, `${folder}/${GENERATION}`, generation);
  // Transformers loads the weights in the type that the config names. Version 4 reads the first key, and 5 the second.
  const types = "dtype" in config && { torch_dtype: TORCH_DTYPES[dtype], dtype: TORCH_DTYPES[dtype] };
  await writeJson(store, `${folder}/${CONFIG}`, { ...config, ...types });
  return warnings;
}

async function exportAdapter(store: Store, source: Source, folder: string): Promise<string[]> {
  const { path, recipe, weights, tokenizer, base, openedBase, changedBase } = withEma(source);
  if (recipe.lora.rank === 0) throw new InputError(`${path} has no LoRA adapter. Export it in the format hf.`);
  if (!base) throw new InputError(`${path} adapts random weights, which no folder holds. Export it in the format hf.`);
  checkPeftLoads(recipe, path);
  // The base is named where it was found, which for a checkpoint is the run's copy, since the original may be pruned.
  const { path: basePath, pinned } = changedBase?.original ?? openedBase ?? base;
  await writePeft(store, folder, recipe, weights, pinned ?? basePath, changedBase?.extras);
  if (tokenizer) await saveTokenizer(store, folder, tokenizer);
  const warnings: string[] = [];
  if (recipe.lora.base) {
    warnings.push(
      `The adapter was trained on its base in ${recipe.lora.base}, so on the original weights its loss differs. ` +
        "The formats hf and gguf keep the run's loss.",
    );
  }
  // A DiT's fine-tune may learn new words and another size, and PEFT's files have no place for those.
  const lost = ["words", "sampleSize", "sampleFps"].filter(
    (name) => openedBase && recipe.model[name] !== openedBase.recipe.model[name],
  );
  if (lost.length > 0) {
    warnings.push(
      `The adapter will draw with its base's ${lost.map((name) => `model.${name}`).join(" and ")}, and not with the run's. The format hf keeps the run's.`,
    );
  }
  return warnings;
}

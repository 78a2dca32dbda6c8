/** A trained model, wherever it is kept: a run folder, a checkpoint or a Hugging Face folder. */

import { byteTokenizer, type Tokenizer } from "../data/tokenizer.ts";
import { findTokenizer, saveTokenizer } from "../data/tokenizers/open.ts";
import { InputError, withContext } from "../errors.ts";
import { openModelWeights } from "../io/model-folder.ts";
import { type TensorSource, writeSafetensors } from "../io/safetensors.ts";
import { isOccupied, type Store } from "../io/store.ts";
import { readJson, writeJson } from "../io/text.ts";
import { familyOf } from "../models/registry.ts";
import { openCheckpoint } from "./checkpoint.ts";
import { MANIFEST } from "./manifest.ts";
import { resolveRecipe } from "./recipe.ts";
import type { Recipe } from "./recipe-fields.ts";
import { RunFolder } from "./run-folder.ts";
import { weightSpecs } from "./stages.ts";
import { checkSource } from "./whole-tensors.ts";

const CONFIG = "config.json";
export interface Source {
  /** For a Hugging Face folder, all but the model and the tokenizer are defaults. */
  recipe: Recipe;
  /** The fingerprint of the data that it was trained on, if it comes from a run. */
  data?: string;
  weights: TensorSource;
  /** Their moving average, if the run kept one. */
  averages?: TensorSource;
  tokenizer?: Tokenizer;
  warnings: string[];
}

export async function openSource(store: Store, path: string): Promise<Source> {
  const kinds = "Give a run folder, a checkpoint folder or a Hugging Face model folder.";
  const entry = await store.stat(path);
  if (entry?.kind !== "folder") throw new InputError(`${path} ${entry ? "is a file" : "does not exist"}. ${kinds}`);
  if (await store.stat(`${path}/${MANIFEST}`)) return sourceOf(await openCheckpoint(store, path));
  if (await store.stat(`${path}/${CONFIG}`)) return openHuggingFace(store, path);
  const run = new RunFolder(store, path);
  if (!(await run.recipe())) throw new InputError(`${path} has no recipe.json, ${MANIFEST} or ${CONFIG}. ${kinds}`);
  const { checkpoint, warnings } = await run.newestCheckpoint();
  if (!checkpoint) throw new InputError(`The run in ${path} has no checkpoint yet. Train it further first.`);
  return sourceOf(checkpoint, warnings);
}

/** The model at its best: with the moving average as its weights, if it has one. */
export function averaged(source: Source): Source {
  return { ...source, weights: source.averages ?? source.weights };
}

export function sourceOf(
  { recipe, weights, averages, tokenizer, data }: Omit<Source, "warnings">,
  earlier: readonly string[] = [],
): Source {
  const unused = checkSource(weightSpecs(recipe.model), weights);
  if (averages) checkSource(weightSpecs(recipe.model), averages);
  const warning = `${weights.path} has ${unused.length} tensor(s) that the model does not use, such as ${unused[0]}.`;
  const warnings = [...earlier, ...(unused.length > 0 ? [warning] : [])];
  return { recipe, weights, averages, tokenizer, data, warnings };
}

async function openHuggingFace(store: Store, folder: string): Promise<Source> {
  const path = `${folder}/${CONFIG}`;
  const json = { ...((await readJson(store, path)) as object) } as Record<string, unknown>;
  const { huggingFace } = withContext(path, () => familyOf(json.model_type));
  const { model, data } = withContext(path, () => huggingFace.readConfig(json));
  const warnings: string[] = [];
  const isBytes = data?.tokenizer === byteTokenizer.name;
  // The weights are of use without it, on data that is tokenized already.
  const found = await findTokenizer(store, folder, isBytes ? byteTokenizer.name : folder).catch((error) => {
    if (!(error instanceof InputError)) throw error;
    return void warnings.push(error.message);
  });
  const tokenizer = found ?? (isBytes ? byteTokenizer : undefined);
  const fields = {
    model: { ...model, type: json.model_type },
    data: { ...data, tokenizer: tokenizer?.name ?? data?.tokenizer },
  };
  const recipe = withContext(path, () => resolveRecipe(fields));
  const stored = await openModelWeights(store, folder);
  const weights = huggingFace.readWeights?.(stored) ?? stored;
  return sourceOf({ recipe, weights, tokenizer }, warnings);
}

/** Writes a folder in Hugging Face's layout. It needs no GPU. */
export async function exportHuggingFace(
  store: Store,
  { recipe, weights, tokenizer }: Source,
  folder: string,
): Promise<void> {
  const config = familyOf(recipe.model.type).huggingFace.writeConfig(recipe.model, tokenizer);
  if (folder === "") throw new InputError("The folder's path is empty. Give a folder's name.");
  if (await isOccupied(store, folder)) {
    throw new InputError(`${folder} exists and is not empty. Choose a new folder, or delete that one.`);
  }
  const specs = weightSpecs(recipe.model);
  async function* values(): AsyncGenerator<Float32Array> {
    for (const { name } of specs) yield await weights.read(name);
  }
  await writeSafetensors(store, `${folder}/model.safetensors`, specs, values());
  if (tokenizer) await saveTokenizer(store, folder, tokenizer);
  await writeJson(store, `${folder}/${CONFIG}`, config);
}

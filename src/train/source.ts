/** A trained model, wherever it is kept: a run folder, a checkpoint or a Hugging Face folder. */
import { InputError, withContext } from "../errors.ts";
import { openModelWeights } from "../io/model-folder.ts";
import { type TensorSource, writeSafetensors } from "../io/safetensors.ts";
import { isOccupied, type Store } from "../io/store.ts";
import { readJson, writeJson } from "../io/text.ts";
import { familyOf } from "../models/registry.ts";
import { type Checkpoint, MANIFEST, openCheckpoint } from "./checkpoint.ts";
import { resolveRecipe } from "./recipe.ts";
import type { Recipe } from "./recipe-fields.ts";
import { RunFolder } from "./run-folder.ts";
import { weightSpecs } from "./stages.ts";
import { checkSource } from "./whole-tensors.ts";

const CONFIG = "config.json";
/** The key by which an exported config.json says that its tokens are bytes. */
const TOKENIZER_KEY = "shardlab_tokenizer";
/** The sequence length at which to evaluate a model that comes with no recipe, if its context allows. */
const DEFAULT_LENGTH = 512;

export interface Source {
  /** For a Hugging Face folder, all but the model and the tokenizer are defaults. */
  recipe: Recipe;
  isFromRun: boolean;
  weights: TensorSource;
  warnings: string[];
}

export async function openSource(store: Store, path: string): Promise<Source> {
  if (path.startsWith("hf://")) {
    throw new InputError(`${path}: models cannot be downloaded yet. Download it yourself, and give its folder.`);
  }
  const kinds = "Give a run folder, a checkpoint folder or a Hugging Face model folder.";
  const entry = await store.stat(path);
  if (entry?.kind !== "folder") throw new InputError(`${path} ${entry ? "is a file" : "does not exist"}. ${kinds}`);
  if (await store.stat(`${path}/${MANIFEST}`)) return sourceOf(await openCheckpoint(store, path));
  if (await store.stat(`${path}/${CONFIG}`)) return openHuggingFace(store, path);
  const run = new RunFolder(store, path);
  if (!(await run.recipe())) throw new InputError(`${path} has no recipe.json, ${MANIFEST} or ${CONFIG}. ${kinds}`);
  const checkpoint = await run.newestCheckpoint();
  if (!checkpoint) throw new InputError(`The run in ${path} has no checkpoint yet. Train it further first.`);
  return sourceOf(checkpoint);
}

export function sourceOf({ recipe, weights }: Pick<Checkpoint, "recipe" | "weights">, isFromRun = true): Source {
  const unused = checkSource(weightSpecs(recipe.model), weights);
  const warning = `${weights.path} has ${unused.length} tensor(s) that the model does not use, such as ${unused[0]}.`;
  return { recipe, weights, isFromRun, warnings: unused.length > 0 ? [warning] : [] };
}

async function openHuggingFace(store: Store, folder: string): Promise<Source> {
  const path = `${folder}/${CONFIG}`;
  const json = { ...((await readJson(store, path)) as object) } as Record<string, unknown>;
  const { huggingFace } = withContext(path, () => familyOf(json.model_type));
  const recipe = withContext(path, () => {
    const model = huggingFace.readConfig(json);
    const seqLength = Math.min(Number(model.context) || DEFAULT_LENGTH, DEFAULT_LENGTH);
    const tokenizer = json[TOKENIZER_KEY] ?? "none";
    return resolveRecipe({ model: { ...model, type: json.model_type }, data: { seqLength, tokenizer } });
  });
  const stored = await openModelWeights(store, folder);
  return sourceOf({ recipe, weights: huggingFace.readWeights?.(stored) ?? stored }, false);
}

/** Writes a folder that transformers loads. It needs no GPU. */
export async function exportHuggingFace(store: Store, { recipe, weights }: Source, folder: string): Promise<void> {
  const config = familyOf(recipe.model.type).huggingFace.writeConfig(recipe.model);
  if (folder === "") throw new InputError("The folder's path is empty. Give a folder's name.");
  if (await isOccupied(store, folder)) {
    throw new InputError(`${folder} exists and is not empty. Choose a new folder, or delete that one.`);
  }
  const specs = weightSpecs(recipe.model);
  async function* values(): AsyncGenerator<Float32Array> {
    for (const { name } of specs) yield await weights.read(name);
  }
  await writeSafetensors(store, `${folder}/model.safetensors`, specs, values());
  // Bytes have no special tokens, and transformers would otherwise take bytes 1 and 2 for them.
  const tokens = { [TOKENIZER_KEY]: "bytes", bos_token_id: null, eos_token_id: null };
  await writeJson(store, `${folder}/${CONFIG}`, { ...config, ...(recipe.data.tokenizer === "bytes" && tokens) });
}

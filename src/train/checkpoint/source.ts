/** A trained model, wherever it is kept: a run folder, a checkpoint, a Hugging Face folder or a PEFT adapter. */

import { byteTokenizer, type Tokenizer } from "../../data/tokenizer.ts";
import { type Generation, generationIn, readGeneration, stopsIn } from "../../data/tokenizers/generation.ts";
import { findTokenizer } from "../../data/tokenizers/open.ts";
import { withEndOfTurn, withStops } from "../../data/tokenizers/stops.ts";
import { InputError, withContext } from "../../errors.ts";
import { architectureOf, familyOfHuggingFace } from "../../families.ts";
import { pinnedName } from "../../io/hub/hub-store.ts";
import { isHubPath } from "../../io/hub/name.ts";
import type { Store } from "../../io/store/store.ts";
import { openModelWeights } from "../../io/tensors/model-folder.ts";
import type { TensorSource } from "../../io/tensors/safetensors.ts";
import { readJson } from "../../io/text/text.ts";
import type { Json } from "../../models/hugging-face/config-json.ts";
import type { ReadConfig } from "../../models/hugging-face/format.ts";
import { weightSpecs } from "../blocks.ts";
import { asTrainedOn, isSameAdapter, mergedWeights, together } from "../lora/adapter.ts";
import { keptBaseOf } from "../lora/kept-base.ts";
import { openPeft, type PeftExtras } from "../lora/peft.ts";
import { ADAPTER_CONFIG } from "../lora/peft-config.ts";
import type { Recipe } from "../recipe/fields.ts";
import { resolveRecipe } from "../recipe/recipe.ts";
import { holdsWeights } from "./checkpoint.ts";
import { type Base, hashOfTensors, MANIFEST } from "./manifest.ts";
import { RunFolder } from "./run-folder.ts";
import { openSavedModel, type SavedModel } from "./salvage.ts";
import { checkSource, initialWeights } from "./whole-tensors.ts";

export const CONFIG = "config.json";

/** An adapter's base may be an adapter too. A longer chain than this is taken for a loop. */
export const MAX_BASES = 16;

class LoopOfBases extends InputError {}

/** An adapter's checkpoint is whole, but the weights under it are nowhere to be found. */
export class MissingBase extends InputError {}

export interface Source {
  /** For a run, the checkpoint's own folder. */
  path: string;
  /** If `path` is on the hub, that name with the commit that was read. */
  pinned?: string;
  /** For a Hugging Face folder, all but the model and the tokenizer are defaults. */
  recipe: Recipe;
  /** The fingerprint of the data that it was trained on, if it comes from a run. */
  data?: string;
  /** See the manifest's field of this name. */
  dataRules?: number;
  /** The model's own weights, and beside them the factors of any LoRA adapter. */
  weights: TensorSource;
  /** The exponential moving average (EMA) of the weights, if the run kept one. */
  ema?: TensorSource;
  tokenizer?: Tokenizer;
  /** Where the frozen weights under an adapter come from, unless they are random. */
  base?: Base;
  /** That base as it was opened, which may have been from the run's own copy of it. */
  openedBase?: Source;
  /** For a checkpoint, where to read its other files: they stay there even if its run deletes the folder. */
  snapshot?: Store;
  /** If a PEFT adapter replaced some tensors of its base: the base as it was, and the tensors that replaced them. */
  changedBase?: { original: Source; extras: PeftExtras };
  /** The generation config and special ids of a Hugging Face folder. A tokenizer's files carry them too. */
  generation?: Generation;
  warnings: string[];
}

export async function openSource(store: Store, path: string, depth = 0): Promise<Source> {
  const saved = await findCheckpoint(store, path, depth);
  if (saved) return sourceOf(store, saved, { depth });
  const isAdapter = await store.stat(`${path}/${ADAPTER_CONFIG}`);
  return isAdapter ? openAdapter(store, path, depth) : openHuggingFace(store, path);
}

/** The checkpoint at `path`, or the newest of the run there. Undefined for a Hugging Face folder or a PEFT adapter. */
export async function findCheckpoint(store: Store, path: string, depth = 0): Promise<SavedModel | undefined> {
  const kinds = "Give a run folder, a checkpoint folder, a Hugging Face folder, or hf://ORG/NAME for one on the hub.";
  if (depth > MAX_BASES) throw new LoopOfBases(`${path} is an adapter whose bases lead back to itself.`);
  const entry = await store.stat(path);
  if (entry?.kind !== "folder") throw new InputError(`${path} ${entry ? "is a file" : "does not exist"}. ${kinds}`);
  const saved = await openSavedModel(store, path);
  if (saved) return saved;
  if ((await store.stat(`${path}/${ADAPTER_CONFIG}`)) || (await store.stat(`${path}/${CONFIG}`))) return undefined;
  const run = new RunFolder(store, path);
  const recipe = await run.recipe();
  if (!recipe) {
    const rescue =
      "If it is a checkpoint that has lost its manifest, name it within its run, as RUN/checkpoints/step-N.";
    const advice = (await holdsWeights(store, path)) ? `${kinds} ${rescue}` : kinds;
    throw new InputError(`${path} has no recipe.json, ${MANIFEST} or ${CONFIG}. ${advice}`);
  }
  const { checkpoint, warnings } = await run.newestCheckpoint();
  if (checkpoint) return { ...checkpoint, warnings };
  throw new InputError(
    recipe.trainer?.checkpoints === false
      ? `The run in ${path} saved no weights, since it has trainer.checkpoints=false. Train again without that, in another folder.`
      : `The run in ${path} has no checkpoint yet. Train it further first.`,
  );
}

/** For a Hugging Face model it reads only config.json, so that planning one downloads no weights. */
export async function recipeOfSource(store: Store, path: string): Promise<Recipe> {
  if (!(await store.stat(`${path}/${CONFIG}`))) return (await openSource(store, path)).recipe;
  return recipeOfConfigJson(store, `${path}/${CONFIG}`);
}

/** The model of a config under any name. `json` stands in for the file's contents. */
export async function recipeOfConfigJson(store: Store, path: string, json?: Json): Promise<Recipe> {
  const { model, data } = await readModelConfig(store, path, json);
  return withContext(path, () => resolveRecipe({ model, data }));
}

/** The model with its EMA as its weights, if it has one, since the EMA usually gives the better model. */
export function withEma(source: Source): Source {
  return { ...source, weights: source.ema ?? source.weights, ema: undefined };
}

/**
 * The model with its EMA as its weights, and with any LoRA adapter merged into them. An adapter that was trained on a
 * quantized base has learnt to correct that base, so it is merged into the dequantized weights.
 */
export function merged(source: Source): Source {
  const { recipe, weights, base: _base, openedBase: _opened, changedBase: _changed, ...rest } = withEma(source);
  const { base: _format, ...lora } = recipe.lora;
  const plain = { ...recipe, lora: { ...lora, rank: 0 } };
  return { ...rest, recipe: plain, weights: mergedWeights(asTrainedOn(weights, recipe), lora) };
}

/** What an adapter's checkpoint records of its base: a path to find it by, and a hash to recognise it by. */
export async function asBase({ path, pinned, recipe, weights }: Source): Promise<Base> {
  const names = weightSpecs(recipe.model).map(({ name }) => name);
  return { path, pinned, hash: await hashOfTensors(names, weights) };
}

interface Search {
  /** Where the user says that an adapter's base is now. */
  movedTo?: string;
  /** How many adapters lie above this one. */
  depth?: number;
}

/** A checkpoint as a whole model: if it holds only an adapter, that is laid on its base. */
export async function sourceOf(store: Store, saved: SavedModel, search: Search): Promise<Source> {
  const { store: snapshot, folder: path, recipe, weights, ema, tokenizer, data, dataRules, warnings = [] } = saved;
  const source = { path, recipe, weights, ema, tokenizer, data, dataRules, snapshot, warnings };
  if (recipe.lora.rank === 0) return checked(source);
  const on = (frozen: TensorSource): Source => ({
    ...source,
    weights: together(frozen, weights),
    ema: ema && together(frozen, ema),
  });
  const base = saved.base ?? (await baseWithoutManifest(store, saved, search));
  if (!base) return checked(on(initialWeights(weightSpecs(recipe.model), recipe.trainer.seed)));

  const { place, opened, frozen } = await findBase(store, path, base, search);
  const { changedBase, generation } = frozen;
  // The original's path is worth remembering, in case the copy is lost.
  const known = [keptBaseOf(path), base.pinned].includes(place)
    ? base
    : { ...base, path: place, pinned: opened.pinned };
  return checked({ ...on(frozen.weights), base: known, openedBase: opened, changedBase, generation });
}

/** If the manifest that named the base is lost, the base is worked out again as it was when the run began. */
async function baseWithoutManifest(
  store: Store,
  { folder, recipe }: SavedModel,
  { depth = 0 }: Search,
): Promise<Base | undefined> {
  if (!recipe.model.from) return undefined;
  const copy = keptBaseOf(folder);
  if (await store.stat(copy)) return asBase(merged(await openSource(store, copy, depth + 1)));
  const origin = await openSource(store, recipe.model.from, depth + 1);
  return (isSameAdapter(recipe, origin.recipe) && origin.base) || asBase(merged(origin));
}

/**
 * A path cannot be trusted, since folders move and are trained again. So we open each place where the base may be, and
 * take the first whose weights have the hash that the checkpoint recorded.
 */
async function findBase(
  store: Store,
  checkpoint: string,
  base: Base,
  { movedTo = base.path, depth = 0 }: Search,
): Promise<{ place: string; opened: Source; frozen: Source }> {
  const places = [
    keptBaseOf(checkpoint), // First, because it is the one that lasts.
    base.pinned ?? base.path, // A branch may have moved on since. A commit that is in the cache takes no request.
    base.path,
    movedTo,
    ...placesNear(checkpoint, base.path), // The run and its base may have moved together.
  ];
  const faults: string[] = [];
  for (const place of new Set(places)) {
    try {
      if (!(await store.stat(place))) continue;
      const opened = await openSource(store, place, depth + 1);
      for (const frozen of frozenForms(opened)) {
        if ((await asBase(frozen)).hash === base.hash) return { place, opened, frozen };
      }
      faults.push(`${place} has other weights than it was trained on.`);
    } catch (error) {
      // Going on to other places from within a loop would only enter it again, many times over.
      if (!(error instanceof InputError) || (error instanceof LoopOfBases && depth > 0)) throw error;
      faults.push(error.message);
    }
  }
  throw new MissingBase(
    `${checkpoint} holds only an adapter. ${faults.join(" ") || `Its base, ${base.path}, is gone.`} ` +
      "Put the base back, or resume the run once with model.from set to where the base is now.",
  );
}

/**
 * The frozen weights that a run may have made of this source. Usually there is one way: any adapter is merged in.
 * A PEFT adapter that replaces tensors of its own base allows three, and only the hash tells which the run took.
 */
function frozenForms(source: Source): Source[] {
  const { recipe, weights, changedBase } = source;
  const withChangesAndFactors = merged(source);
  if (!changedBase) return [withChangesAndFactors];
  // A run that trains this very adapter further holds the factors itself.
  const withChangesOnly = { ...source, weights: { ...weights, shapes: withChangesAndFactors.weights.shapes } };
  // Earlier versions dropped the replaced tensors.
  const { original } = changedBase;
  const withFactorsOnly = { ...original, weights: mergedWeights(together(weights, original.weights), recipe.lora) };
  return [withChangesOnly, withChangesAndFactors, withFactorsOnly];
}

/**
 * Where a base may be if it moved with the run: each ending of its old path, tried in the two folders above the run.
 */
function placesNear(checkpoint: string, path: string): string[] {
  if (isHubPath(path)) return [];
  const [names, folders] = [path.split(/[\\/]/).filter(Boolean), checkpoint.split("/")];
  return [3, 4].flatMap((up) => names.map((_, first) => [...folders.slice(0, -up), ...names.slice(first)].join("/")));
}

function checked(source: Source): Source {
  const { recipe, weights, ema, warnings } = source;
  const specs = weightSpecs(recipe.model, recipe.lora);
  const unused = checkSource(specs, weights);
  if (ema) checkSource(specs, ema);
  const warning = `${weights.path} has ${unused.length} tensor(s) that the model does not use, such as ${unused[0]}.`;
  return unused.length > 0 ? { ...source, warnings: [...warnings, warning] } : source;
}

async function openAdapter(store: Store, path: string, depth: number): Promise<Source> {
  const adapter = await openPeft(store, path);
  const opened = await openSource(store, adapter.base, depth + 1).catch((error) => {
    // The user never typed this name, and a bare one may have meant a folder that is gone.
    if (!(error instanceof InputError && isHubPath(adapter.base))) throw error;
    throw new InputError(`base_model_name_or_path in ${path}/${ADAPTER_CONFIG} does not open: ${error.message}`);
  });
  const original = merged(opened);
  const { factors, lora, changed } = await adapter.on({ model: original.recipe.model, weights: original.weights });
  // Changed tensors are nowhere but in the adapter's folder, so a run must look for its frozen weights there.
  const pinned = await pinnedName(store, path);
  const base = changed
    ? { ...original, path, pinned, recipe: { ...original.recipe, model: changed.model }, weights: changed.weights }
    : original;
  const own = await findTokenizer(store, path, path);
  return checked({
    path,
    pinned,
    recipe: { ...base.recipe, lora },
    weights: together(base.weights, factors),
    tokenizer: own ? withStopsOf(original, own) : original.tokenizer,
    generation: original.generation,
    base: { ...(await asBase(base)), hasChanges: changed && true },
    openedBase: changed ? undefined : opened,
    changedBase: changed && { original, extras: adapter.extras },
    warnings: base.warnings,
  });
}

/** An adapter is often saved with a tokenizer, but never with the configs in which its base lists its stops. */
function withStopsOf({ tokenizer, generation }: Source, own: Tokenizer): Tokenizer {
  const isSameToken = (id: number): boolean => !tokenizer || tokenizer.decode([id]) === own.decode([id]);
  const stops = (tokenizer?.stops ?? stopsIn(generation)).filter(isSameToken);
  return withEndOfTurn(withStops(own, stops, generationIn(tokenizer?.files) ?? generation));
}

async function readModelConfig(store: Store, path: string, given?: Json): Promise<ReadConfig & { warnings: string[] }> {
  const readObject = async (file: string): Promise<Json> => ({ ...((await readJson(store, file)) as object) });
  const json = given ?? (await readObject(path));
  if (json.model_type == null) {
    throw new InputError(`${path}: "model_type" is missing. It names the kind of model, such as "llama".`);
  }
  const [type, { huggingFace }] = withContext(path, () => familyOfHuggingFace(json.model_type));
  const { model, data, warnings = [] } = withContext(path, () => huggingFace.readConfig(json));
  const fields = { ...model, type };
  // A config under another name is no part of a model's folder, so the files beside it are not its own.
  const folder = /^(|.*[\\/])config\.json$/.exec(path)?.[1];
  for (const [file, { read }] of Object.entries((folder !== undefined && huggingFace.otherFiles) || {})) {
    const otherPath = `${folder}${file}`;
    const other = (await store.stat(otherPath)) && (await readObject(otherPath));
    const otherFields = other && withContext(otherPath, () => read(other));
    Object.assign(fields, otherFields);
  }
  return { model: fields, data, warnings: warnings.map((warning) => `${path}: ${warning}`) };
}

async function openHuggingFace(store: Store, folder: string): Promise<Source> {
  const { model, data, warnings } = await readModelConfig(store, `${folder}/${CONFIG}`);
  const isBytes = data?.tokenizer === byteTokenizer.name;
  // The weights are of use without these two, on data that is tokenized already.
  const warn = (error: unknown): undefined => {
    if (!(error instanceof InputError)) throw error;
    if (!warnings.includes(error.message)) warnings.push(error.message);
  };
  const found = await findTokenizer(store, folder, isBytes ? byteTokenizer.name : folder).catch(warn);
  const generation = await readGeneration(store, `${folder}/`).catch(warn);
  const tokenizer = found ? withEndOfTurn(found) : isBytes ? byteTokenizer : undefined;
  const fields = { model, data: { ...data, tokenizer: tokenizer?.name ?? data?.tokenizer } };
  const recipe = withContext(`${folder}/${CONFIG}`, () => resolveRecipe(fields));
  const stored = await openModelWeights(store, folder);
  const weights = architectureOf(recipe.model).huggingFace.readWeights?.(stored, recipe.model) ?? stored;
  const pinned = await pinnedName(store, folder);
  return checked({ path: folder, pinned, recipe, weights, tokenizer, generation, warnings });
}

/**
 * Prepares a run: checks all that can be checked before it starts, with no GPU and without writing anything.
 *
 *   1. Find the weights to start from: the run's newest checkpoint, or else `model.from`, or else random ones.
 *   2. Check each field of the recipe, which gives a draft.
 *   3. Open the data, which settles fields such as the size of the vocabulary.
 *   4. Check that the parallel layout divides the work, which can only be known now.
 *   5. If the run resumes, check that it would compute what it did before.
 */

import type { Tokenizer } from "../data/tokenizer.ts";
import { InputError } from "../errors.ts";
import { architectureOf, taskOf } from "../families.ts";
import type { FileOptions } from "../io/host.ts";
import type { Store } from "../io/store/store.ts";
import { idleSettings } from "../parallel/layout.ts";
import type { TrainingData } from "../tasks/task.ts";
import { adviceOn, adviceOnResume } from "./advice.ts";
import type { Checkpoint } from "./checkpoint/checkpoint.ts";
import { readDifferently } from "./checkpoint/manifest.ts";
import type { RunFolder } from "./checkpoint/run-folder.ts";
import { asBase, merged, openSource, type Source, sourceOf, withEma } from "./checkpoint/source.ts";
import { initialWeights } from "./checkpoint/whole-tensors.ts";
import { adapterSpecs, checkTargets, isSameAdapter, together } from "./lora/adapter.ts";
import type { DraftRecipe, Overrides, Recipe, RecipeInput } from "./recipe/fields.ts";
import { flatten, mergeFields, roleOf } from "./recipe/merge.ts";
import { draftRecipe, fitLayout } from "./recipe/recipe.ts";

const DROPOUT = "model.attentionDropout";

export interface PreparedRun {
  recipe: Recipe;
  data: TrainingData;
  /** Where the weights come from, unless they are random. */
  source?: Source;
  /** Where the run stopped, if it is resumed. */
  checkpoint?: Checkpoint;
  warnings: string[];
}

export async function prepareRun(
  store: Store,
  asked: RecipeInput,
  overrides: Overrides,
  folder?: RunFolder,
  files: FileOptions = {},
): Promise<PreparedRun> {
  await folder?.checkUsable();
  const { checkpoint, warnings: passedOver = [] } = (await folder?.newestCheckpoint(true)) ?? {};
  if (folder && !checkpoint && (await folder.holdsOnlyMetrics())) {
    throw new InputError(
      `The run in ${folder.path} cannot resume, since it has trainer.checkpoints=false, and starting again would erase ` +
        "its metrics. Choose another folder, or delete this one.",
    );
  }
  const given = { ...flatten(asked), ...overrides };
  // A resumed run inherits these two, since their defaults might delete checkpoints that it was told to keep.
  const { keep, keepBy } = checkpoint?.recipe.trainer ?? {};
  const base = checkpoint ? { ...asked, trainer: { keep, keepBy, ...asked.trainer } } : asked;
  const from = given["model.from"] ? String(given["model.from"]) : undefined;
  const openStart = async (): Promise<Source | undefined> => (from ? openSource(store, from) : undefined);
  const source = await (checkpoint ? sourceOf(store, checkpoint, { movedTo: from }) : openStart());
  const origin = from ? source?.recipe : undefined;
  const request = { origin, tokenizer: source?.tokenizer, trains: true, files };
  // As in transformers, a config.json's attention dropout is the default for training that model, and so for resuming
  // that training. An earlier run's dropout was only that run's choice.
  const rate = checkpoint || !source?.snapshot ? origin?.model.attentionDropout : undefined;
  const changes = rate && !(DROPOUT in given) ? { ...overrides, [DROPOUT]: rate } : overrides;
  const { recipe, data: opened, warnings } = await resolveWithData(store, base, changes, request);
  const data = recipe.trainer.evalSplit === "train" ? { ...opened, validation: opened.train } : opened;
  checkTargets(recipe);
  checkValidation(recipe, data);
  if (checkpoint) checkResumable(recipe, data, checkpoint);
  else if (folder && (await folder.recipe())) {
    warnings.push(`${folder.path} has no checkpoint, so its run starts again.`);
  }
  if (!checkpoint) warnings.push(...(data.advice ?? []), ...adviceOn(recipe, data));
  else warnings.push(...adviceOnResume(recipe, checkpoint.recipe, checkpoint.step));
  if (folder && recipe.trainer.checkpoints === false) {
    warnings.push("With trainer.checkpoints=false, the run keeps its metrics, but none of the weights that it trains.");
  }
  if (recipe.trainer.evalSplit === "train" && recipe.trainer.keepBy === "best") {
    warnings.push(
      "With trainer.evalSplit=train, trainer.keepBy=best goes by the loss on the training split, which cannot show overfitting.",
    );
  }
  const start = checkpoint || !source ? source : await startFrom(source, recipe);
  warnings.unshift(...passedOver, ...(start?.warnings ?? []));
  return { recipe, data, checkpoint, source: start, warnings };
}

/**
 * The first weights of a new run that starts from a model. If that model has a LoRA adapter and the recipe asks for one
 * just like it, the adapter goes on training. Any other adapter is merged into the base model.
 */
async function startFrom(source: Source, recipe: Recipe): Promise<Source> {
  if (isSameAdapter(recipe, source.recipe) && source.base) {
    const frozen = `${source.path} also replaces tensors of its base. They are used, but stay frozen: only its LoRA factors train.`;
    return { ...withEma(source), warnings: [...source.warnings, ...(source.changedBase ? [frozen] : [])] };
  }
  if (recipe.lora.base && recipe.lora.base === source.recipe.lora.base) {
    throw new InputError(
      `The recipe's lora fields differ from those of ${source.path}, so that adapter would be merged into its model. ` +
        `Rounding the result to ${recipe.lora.base} again would undo much of what it learned. ` +
        "Keep its lora fields, or set lora.base=same.",
      "lora.base",
    );
  }
  const note = `The recipe's lora fields differ from those of ${source.path}, so that adapter is merged into its model.`;
  const whole = { ...merged(source), warnings: [...source.warnings, ...(source.recipe.lora.rank > 0 ? [note] : [])] };
  if (recipe.lora.rank === 0) return whole;
  const adapter = initialWeights(adapterSpecs(recipe), recipe.trainer.seed);
  return { ...whole, weights: together(whole.weights, adapter), base: await asBase(whole), openedBase: source };
}

function checkValidation({ trainer: { keepBy, targetLoss, evalEvery } }: Recipe, { validation }: TrainingData): void {
  const field = targetLoss ? "trainer.targetLoss" : keepBy === "best" ? "trainer.keepBy" : undefined;
  if (field && validation.size === 0) {
    throw new InputError(`${field} needs a validation split. Raise its share in data.split.`, field);
  }
  if (targetLoss && evalEvery === 0) {
    throw new InputError("trainer.targetLoss is checked at each validation. Set trainer.evalEvery.", field);
  }
}

interface Start {
  /** The recipe of the model that `model.from` names. */
  origin?: Recipe;
  tokenizer?: Tokenizer;
  trains: boolean;
  files: FileOptions;
}

/** Makes a complete recipe, by steps 2 to 4 above. */
export async function resolveWithData(
  ...request: Parameters<typeof settleDraft>
): Promise<Pick<PreparedRun, "recipe" | "data" | "warnings">> {
  const { draft, data } = await settleDraft(...request);
  return { recipe: fitLayout(draft), data, warnings: [...idleSettings(draft.parallel), ...data.warnings] };
}

/** Checks a recipe's fields, opens its data, and settles the fields that depend on the data. */
export async function settleDraft(
  store: Store,
  base: RecipeInput,
  overrides: Overrides,
  { origin, ...request }: Start,
): Promise<{ draft: DraftRecipe; data: TrainingData }> {
  const draft = draftRecipe(base, overrides, origin);

  const { epochs, ...trainer } = draft.trainer;
  const given = mergeFields(base, overrides, origin);
  const data = await taskOf(draft.model).data.open({
    store,
    model: draft.model,
    data: draft.data,
    seed: trainer.seed,
    origin: origin?.data,
    ...request,
    isGiven: (field) => field in given,
  });
  const steps = epochs ? Math.ceil((epochs * data.train.size) / draft.data.globalBatch) : trainer.steps;
  const settled = {
    ...draft,
    model: { ...draft.model, ...data.settled.model },
    data: { ...draft.data, ...data.settled.data },
    trainer: { ...trainer, steps },
  };
  return { draft: settled, data };
}

/** A resumed run may change how it is computed, such as its layout, but not what it computes or its data. */
function checkResumable(recipe: Recipe, data: TrainingData, checkpoint: Checkpoint): void {
  const { folder, step } = checkpoint;
  const [now, before] = [flatten(recipe), flatten(checkpoint.recipe)];
  const changes = Object.keys({ ...before, ...now })
    .filter((key) => roleOf(key, architectureOf(recipe.model)) !== "means" && now[key] !== before[key])
    // An adapter's base is known by its hash, so it may move.
    .filter((key) => key !== "model.from" || !checkpoint.base)
    .map((key) => `${key} was ${before[key] ?? "not set"} and is now ${now[key] ?? "not set"}`);
  const isOtherData = data.fingerprint !== checkpoint.data;
  if (isOtherData) changes.push(`${recipe.data.path} is not the data that it was trained on`);
  if (changes.length > 0) {
    const cause = isOtherData && readDifferently(checkpoint);
    const advice = cause
      ? `${cause} If so, finish the run with that version, or go on from its weights in a new run, with model.from=${folder}.`
      : "Use the same settings, or start a new run from these weights with model.from.";
    throw new InputError(`Cannot resume from ${folder}: ${changes.join("; ")}. ${advice}`);
  }
  if (recipe.trainer.steps < step) {
    throw new InputError(`${folder} is already past trainer.steps=${recipe.trainer.steps}. Ask for ${step} or more.`);
  }
}

/** All that can be checked before a run starts, checked with no GPU and without writing anything. */
import { type FingerprintedData, isTokenized, openData } from "../data/open.ts";
import { byteTokenizer, type Tokenizer } from "../data/tokenizer.ts";
import { InputError } from "../errors.ts";
import type { Store } from "../io/store.ts";
import { idleSettings } from "../parallel/layout.ts";
import type { Checkpoint } from "./checkpoint.ts";
import { resolveRecipe } from "./recipe.ts";
import type { Overrides, Recipe, RecipeInput } from "./recipe-fields.ts";
import { flatten, roleOf } from "./recipe-merge.ts";
import type { RunFolder } from "./run-folder.ts";
import { openSource, type Source, sourceOf } from "./source.ts";

export interface PreparedRun {
  recipe: Recipe;
  data: FingerprintedData;
  /** Where the weights come from, unless they are random. */
  source?: Source;
  /** Where the run stopped, if it is resumed. */
  checkpoint?: Checkpoint;
  warnings: string[];
}

export async function prepareRun(
  store: Store,
  base: RecipeInput,
  overrides: Overrides,
  folder?: RunFolder,
): Promise<PreparedRun> {
  await folder?.checkUsable();
  const checkpoint = await folder?.newestCheckpoint();
  const given = { ...flatten(base), ...overrides };
  const from = given["model.from"] ? String(given["model.from"]) : undefined;
  const source = checkpoint ? sourceOf(checkpoint) : from ? await openSource(store, from) : undefined;
  const origin = from ? source?.recipe : undefined;
  const { recipe, data, warnings } = await resolveWithData(store, base, overrides, origin);
  if (checkpoint) checkResumable(recipe, data, checkpoint);
  else if (await folder?.recipe()) warnings.push(`${folder?.path} has no checkpoint, so its run starts again.`);
  return { recipe, data, source, checkpoint, warnings: [...(source?.warnings ?? []), ...warnings] };
}

/** Resolves a recipe, opens its data, and settles the two fields that depend on the data. */
export async function resolveWithData(
  store: Store,
  base: RecipeInput,
  overrides: Overrides,
  origin: Recipe | undefined,
): Promise<Pick<PreparedRun, "recipe" | "data" | "warnings">> {
  const draft = resolveRecipe(base, overrides, origin);
  const warnings = idleSettings(draft.parallel);
  const isTokenizerSet = "data.tokenizer" in { ...flatten(base), ...overrides };
  const dataFields = {
    ...draft.data,
    tokenizer: isTokenizerSet ? draft.data.tokenizer : defaultTokenizer(draft, origin, warnings),
  };
  const data = await openData(store, {
    ...dataFields,
    vocab: draft.model.vocab,
    tokenizer: tokenizerOf({ data: dataFields }),
  });
  const { epochs, ...trainer } = draft.trainer;
  const steps = epochs ? Math.ceil((epochs * data.train.size) / dataFields.globalBatch) : trainer.steps;
  if (draft.optim.schedule === "cosine" && draft.optim.minLr > draft.optim.lr) {
    warnings.push(`optim.minLr (${draft.optim.minLr}) is above optim.lr, so the rate will not decay.`);
  }
  const recipe = { ...draft, data: dataFields, trainer: { ...trainer, steps } };
  return { recipe, data, warnings: [...warnings, ...data.warnings] };
}

export function tokenizerOf({ data }: Pick<Recipe, "data">): Tokenizer | undefined {
  return data.tokenizer === "bytes" ? byteTokenizer : undefined;
}

function defaultTokenizer(
  { data, model }: Recipe,
  origin: Recipe | undefined,
  warnings: string[],
): Recipe["data"]["tokenizer"] {
  // Ids that come ready made could mean anything, unless there are exactly as many as there are bytes.
  if (isTokenized(data.path)) return origin?.data.tokenizer ?? (model.vocab === byteTokenizer.vocab ? "bytes" : "none");
  if (origin?.data.tokenizer === "none") {
    warnings.push("The model has no tokenizer that Shardlab can read, so the text is taken as bytes.");
  }
  return "bytes";
}

function checkResumable(recipe: Recipe, data: FingerprintedData, checkpoint: Checkpoint): void {
  const { folder, step } = checkpoint;
  const [now, before] = [flatten(recipe), flatten(checkpoint.recipe)];
  const changes = Object.keys({ ...before, ...now })
    .filter((key) => roleOf(key) !== "means" && now[key] !== before[key])
    .map((key) => `${key} was ${before[key] ?? "not set"} and is now ${now[key] ?? "not set"}`);
  if (data.fingerprint !== checkpoint.data) changes.push(`${recipe.data.path} is not the data that it was trained on`);
  if (changes.length > 0) {
    throw new InputError(
      `Cannot resume from ${folder}: ${changes.join("; ")}. ` +
        "Use the same settings, or start a new run from these weights with model.from.",
    );
  }
  if (recipe.trainer.steps < step) {
    throw new InputError(`${folder} is already past trainer.steps=${recipe.trainer.steps}. Ask for ${step} or more.`);
  }
}

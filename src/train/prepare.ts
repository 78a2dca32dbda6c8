/** All that can be checked before a run starts, checked with no GPU and without writing anything. */
import type { OpenedData } from "../data/dataset.ts";
import { isTokenized, openData } from "../data/open.ts";
import { byteTokenizer, type Tokenizer } from "../data/tokenizer.ts";
import { InputError } from "../errors.ts";
import type { Store } from "../io/store.ts";
import type { Checkpoint } from "./checkpoint.ts";
import { type Fields, flatten, isArchitecture, resolveRecipe } from "./recipe.ts";
import type { Overrides, Recipe, RecipeInput } from "./recipe-fields.ts";
import type { RunFolder } from "./run-folder.ts";
import { openSource, type Source, sourceOf } from "./source.ts";

export interface PreparedRun {
  recipe: Recipe;
  data: OpenedData;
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
  const recipe = resolveRecipe(base, overrides, origin && architectureOf(origin));

  const warnings = [...(source?.warnings ?? [])];
  if (!("data.tokenizer" in given)) recipe.data.tokenizer = defaultTokenizer(recipe, origin, warnings);
  const data = await openRecipeData(store, recipe);
  const { epochs, ...trainer } = recipe.trainer;
  recipe.trainer = epochs
    ? { ...trainer, steps: Math.ceil((epochs * data.train.size) / recipe.data.globalBatch) }
    : trainer;
  if (checkpoint) checkResumable(recipe, checkpoint);
  return { recipe, data, source, checkpoint, warnings: [...warnings, ...data.warnings] };
}

export function architectureOf({ model }: Recipe): Fields {
  const fields = Object.entries(flatten({ model }));
  return Object.fromEntries(fields.filter(([key]) => isArchitecture(key) || key === "model.context"));
}

export function tokenizerOf({ data }: Recipe): Tokenizer | undefined {
  return data.tokenizer === "bytes" ? byteTokenizer : undefined;
}

export function openRecipeData(store: Store, recipe: Recipe): Promise<OpenedData> {
  return openData(store, { ...recipe.data, vocab: recipe.model.vocab, tokenizer: tokenizerOf(recipe) });
}

function defaultTokenizer(
  { data, model }: Recipe,
  origin: Recipe | undefined,
  warnings: string[],
): Recipe["data"]["tokenizer"] {
  // Ids that come ready made could mean anything, unless there are exactly as many as there are bytes.
  if (isTokenized(data.path)) return origin?.data.tokenizer ?? (model.vocab === byteTokenizer.vocab ? "bytes" : "none");
  if (origin?.data.tokenizer === "none") {
    warnings.push(`${model.from} has no tokenizer that Shardlab can read, so the text is taken as bytes.`);
  }
  return "bytes";
}

/** How a run is computed, watched and saved may change when it resumes. What it computes may not. */
function changesMathematics(key: string): boolean {
  if (["model.from", "model.attention", "data.microBatch"].includes(key)) return false;
  return /^(model|data|optim)\./.test(key) || key === "trainer.seed";
}

function checkResumable(recipe: Recipe, { recipe: saved, folder, step }: Checkpoint): void {
  const [now, before] = [flatten(recipe), flatten(saved)];
  const changes = Object.keys({ ...before, ...now })
    .filter((key) => changesMathematics(key) && now[key] !== before[key])
    .map((key) => `${key} was ${before[key] ?? "not set"} and is now ${now[key] ?? "not set"}`);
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

/** A whole search: rank by prediction, run the best on this adapter, and write the results. */
import { InputError, messageOf } from "../../errors.ts";
import type { Store } from "../../io/store/store.ts";
import type { Overrides, RecipeInput } from "../../train/recipe/fields.ts";
import { type Fields, flatten, mergeFields } from "../../train/recipe/merge.ts";
import { describeMethods } from "../methods.ts";
import {
  type Choice,
  describeChoice,
  fieldOf,
  METHODS,
  overridesOf,
  ownChoice,
  recipeOf,
  SIZES,
  type Space,
} from "./choices.ts";
import { type Candidate, type Predict, RESERVE, ROUTING_MARGIN, rankChoices } from "./rank.ts";
import { describeSearch, type Result, type SearchOutcome, toCsv } from "./report.ts";
import { openSearchFolder, type SearchFolder } from "./search-folder.ts";
import { suggestSize } from "./size.ts";
import type { RunTrial } from "./trial.ts";
import { verdictOn } from "./verdict.ts";

export interface Search extends Space {
  /** The recipe as the user gave it. */
  name: string;
  base: RecipeInput;
  overrides: Overrides;
  /** How many candidates to time, and for how many steps each. */
  top: number;
  steps: number;
  /** Asks for the largest model that trains in this many days. `predict` must then give days. */
  days?: number;
}

export interface SearchHost {
  store: Store;
  out: string;
  predict: Predict;
  /** Used only if the hardware is this adapter. */
  runTrial: RunTrial;
  /** Called just before the trials. Until then there is nothing to save, and Ctrl-C may simply quit. */
  stopSignal?(): AbortSignal;
  onNote?(text: string): void;
}

/** The next in line takes the place of a trial that fails, this many times at most. */
const SPARE_TRIALS = 3;
const SIZE_HINTS = 3;

export async function runSearch(search: Search, host: SearchHost): Promise<SearchOutcome> {
  const { name, draft, hardware, devices, days } = search;
  if (days !== undefined && draft.model.from) {
    throw new InputError("--days suggests a model's size, but model.from has fixed it. Leave --days out.");
  }
  const folder = await openSearchFolder(host.store, host.out, settingsOf(search));
  try {
    const ranking = rankChoices(search, host.predict);
    const { candidates, dropped, unplanned } = ranking;
    host.onNote?.(`${candidates.length} candidates fit, and ${dropped.length} were dropped.`);
    const hints = candidates.slice(0, SIZE_HINTS).map(({ choice }) => choice);
    const size = days === undefined ? undefined : { days, suggested: suggestSize(search, host.predict, days, hints) };
    await folder.saveProgress();
    const { results, interrupted } = await runTrials(search, host, folder, candidates);
    const hasOnlyFailures = results.some(({ failure }) => failure) && !results[0].measured;
    const winner = hasOnlyFailures ? undefined : results.at(0);
    const routing = [...candidates, ...dropped].some(({ choice }) => choice.ep > 1) ? ROUTING_MARGIN : 0;
    const outcome: SearchOutcome = {
      recipe: name,
      hardware: hardware.name,
      devices,
      methods: describeMethods({ ...draft.parallel, schedule: search.only.schedule?.[0] ?? "1f1b" }) || undefined,
      margins: hardware.local ? undefined : { reserve: search.reserve ?? RESERVE, routing },
      out: host.out,
      interrupted,
      winner,
      verdict: winner?.predictedRank === 1 ? verdictOn(winner, ranking) : undefined,
      candidates: results.filter(({ failure }) => !failure),
      failed: results.filter(({ failure }) => failure),
      dropped,
      unplanned,
      size,
    };
    await folder.write("table", `${describeSearch(outcome)}\n`);
    await folder.write("csv", toCsv(outcome));
    await folder.write("recipe", winner && `${JSON.stringify(winningRecipe(search, winner.choice), null, 2)}\n`);
    return outcome;
  } finally {
    await folder.release();
  }
}

/** The results have those that were timed first, by their time, and then the rest in their predicted order. */
async function runTrials(
  search: Search,
  { runTrial, stopSignal, onNote }: SearchHost,
  folder: SearchFolder,
  candidates: readonly Candidate[],
): Promise<{ results: Result[]; interrupted: boolean }> {
  const results = candidates.map(
    (candidate, index): Result => ({
      ...candidate,
      predictedRank: index + 1,
      measured: folder.trials[trialKey(search, candidate.choice)],
    }),
  );
  const wanted = search.hardware.local ? Math.min(search.top, results.length) : 0;
  const signal = wanted > 0 ? stopSignal?.() : undefined;
  let timed = results.filter(({ measured }) => measured).length;
  if (timed > 0) onNote?.(`Resuming: ${timed} already timed.`);
  for (const result of results.slice(0, wanted + SPARE_TRIALS).filter(({ measured }) => !measured)) {
    if (timed >= wanted || signal?.aborted) break;
    const key = trialKey(search, result.choice);
    onNote?.(`Running ${timed + 1} of ${wanted}: ${key}`);
    try {
      result.measured = await runTrial(recipeOf(search, result.choice), search.steps, signal);
    } catch (error) {
      result.failure = messageOf(error) || "it failed with no message";
      onNote?.(`It failed: ${result.failure}`);
    }
    if (!result.measured) continue;
    timed++;
    folder.trials[key] = result.measured;
    await folder.saveProgress();
  }
  const timeOf = ({ measured }: Result): number => measured?.stepMs ?? Number.MAX_VALUE;
  return {
    results: results.sort((a, b) => timeOf(a) - timeOf(b)),
    interrupted: Boolean(signal?.aborted) && timed < wanted,
  };
}

/** Names a trial in search.json. A method is named only where it is not the recipe's own, which the settings hold. */
function trialKey({ draft }: Search, choice: Choice): string {
  return describeChoice(choice, [...SIZES, ...METHODS.filter((axis) => choice[axis] !== ownChoice(draft)[axis])]);
}

/** What tells one search from another. --top is not here, so that a search can be widened. */
function settingsOf({ draft, hardware, devices, only, steps }: Search): Fields {
  // A trial never tunes, so trainer.tune has no bearing on it.
  const ignored: string[] = [...SIZES.map(fieldOf), "data.autoMicroBatch", "trainer.tune"];
  // The hardware's speeds bear on no trial, and an adapter's are measured, so they differ a little each time.
  const machine = { name: hardware.name, memoryGb: hardware.memoryGb };
  return {
    ...Object.fromEntries(Object.entries(flatten(draft)).filter(([key]) => !ignored.includes(key))),
    ...Object.fromEntries(Object.entries(machine).map(([key, value]) => [`the hardware's ${key}`, value])),
    ...Object.fromEntries(SIZES.map((axis) => [`the list for ${fieldOf(axis)}`, only[axis]?.join(",")])),
    "--devices": devices,
    "--steps": steps,
  };
}

/** Only the fields that the user's recipe sets, so that the data can still settle the others. */
function winningRecipe({ base, overrides, draft }: Search, choice: Choice): RecipeInput {
  const checked = flatten(draft);
  const sections: Record<string, Fields> = {};
  const given = Object.entries(mergeFields(base, overrides))
    .filter(([key, value]) => (key in checked || value === null) && key !== "data.autoMicroBatch")
    .map(([key, value]) => [key, value === null ? null : checked[key]]);
  for (const [key, value] of Object.entries({ ...Object.fromEntries(given), ...overridesOf(choice) })) {
    const [section, field] = key.split(".");
    sections[section] = { ...sections[section], [field]: value };
  }
  return sections;
}

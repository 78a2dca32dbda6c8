// The search and the time model at full size.
import { expect, test } from "vitest";
import { compare, RUNS, spanOf } from "../../bench/planner/published-runs.ts";
import { EXTREMES, TRUE_OVER_PREDICTED } from "../../src/planner/accuracy.ts";
import { describeChoice, ownChoice } from "../../src/planner/autoconfig/choices.ts";
import { plannerOn, rankChoices } from "../../src/planner/autoconfig/rank.ts";
import { verdictOn } from "../../src/planner/autoconfig/verdict.ts";
import { describedHardware } from "../../src/planner/hardware.ts";
import { recipes } from "../../src/recipes/recipes.ts";
import { draftRecipe } from "../../src/train/recipe/recipe.ts";

function search(name, overrides, devices, { memoryGb = 80, exhaustive = false, only = {} } = {}) {
  const hardware = describedHardware({ from: "h100", memoryGb });
  const space = { draft: draftRecipe(recipes[name].full, overrides), hardware, devices, only, exhaustive };
  return { ...rankChoices(space, plannerOn(hardware)), own: ownChoice(space.draft) };
}

/** It is undefined for a choice that did not fit, which fails any comparison. */
function timeOf(candidates, wanted) {
  return candidates.find(({ choice }) => describeChoice(choice) === describeChoice(wanted))?.predicted.stepMs;
}

test("Mixtral 8x7B's first pick has expert parallelism, and is no slower than NeMo's layout", () => {
  const ranking = search("mixtral-8x7b", {}, 64);
  const [best] = ranking.candidates;
  expect(best.choice.ep).toBeGreaterThan(1);
  expect(best.predicted.stepMs).toBeLessThanOrEqual(timeOf(ranking.candidates, ranking.own));
  expect(verdictOn(best, ranking)).toMatch(
    /^The next mesh \(.*\) takes .* longer, mostly for .* largest other cost is/,
  );
});

test("DeepSeek-V3's published layout fits, and the first pick is no slower", () => {
  // Only the virtual stages are searched, to save time.
  const { virtualStages: _, ...fixed } = ownChoice(draftRecipe(recipes["deepseek-v3"].full, {}));
  const only = Object.fromEntries(Object.entries(fixed).map(([axis, value]) => [axis, [value]]));
  const { candidates, own } = search("deepseek-v3", {}, 1024, { only });
  expect(candidates[0].predicted.stepMs).toBeLessThanOrEqual(timeOf(candidates, own));
});

test.each([
  ["llama3-8b", { "model.layers": 4 }, 8],
  ["qwen3-30b-a3b", { "model.layers": 2, "model.experts": 16 }, 2],
])("where memory is short, the search finds what an exhaustive one does for a small %s", (name, changes, memoryGb) => {
  const small = { "data.globalBatch": 8, "model.vocab": 32_000, ...changes };
  const [quick, all] = [false, true].map((exhaustive) => search(name, small, 4, { memoryGb, exhaustive }));
  expect(all.candidates.length + all.dropped.length).toBeGreaterThan(
    1.5 * (quick.candidates.length + quick.dropped.length),
  );
  expect(quick.candidates[0]).toEqual(all.candidates[0]);
});

test("a plan's range of times, and the runs that are said not to fit, are as documented", async () => {
  const compared = await Promise.all(RUNS.map(compare));
  const ratios = compared.filter(({ run }) => run.role !== "fitted").map(({ ratio }) => ratio);
  const rounded = (span) => span.map((ratio) => Number(ratio.toFixed(2)));
  expect(rounded(spanOf(ratios, 0.1))).toEqual(TRUE_OVER_PREDICTED);
  expect(rounded(spanOf(ratios))).toEqual(EXTREMES);
  // All of these did run, so each is an error of the planner's.
  const misfits = compared.filter(({ memory }) => !memory.fits);
  expect(misfits.map(({ run, planned }) => `${run.name} on ${planned.workers}`)).toEqual([
    "Meta's 405B on 8192",
    "Qwen3-30B-A3B, 24 virtual stages on 16",
    "Qwen3-235B-A22B, batch 1,024 on 64",
  ]);
});

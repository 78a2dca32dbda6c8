// The search and the time model at full size.
import { expect, test } from "vitest";
import { compare, RUNS } from "../../bench/planner/published-runs.ts";
import { TRUE_OVER_PREDICTED } from "../../src/planner/accuracy.ts";
import { ownChoice } from "../../src/planner/autoconfig/choices.ts";
import { plannerOn, rankChoices } from "../../src/planner/autoconfig/rank.ts";
import { verdictOn } from "../../src/planner/autoconfig/verdict.ts";
import { describedHardware } from "../../src/planner/hardware.ts";
import { recipes } from "../../src/recipes/recipes.ts";
import { draftRecipe } from "../../src/train/recipe/recipe.ts";

function search(name, overrides, devices, { memoryGb = 80, exhaustive = false } = {}) {
  const hardware = describedHardware({ from: "h100", memoryGb });
  const space = { draft: draftRecipe(recipes[name].full, overrides), hardware, devices, only: {}, exhaustive };
  return { ...rankChoices(space, plannerOn(hardware)), own: ownChoice(space.draft) };
}

test("Mixtral 8x7B's first pick has expert parallelism, and is no slower than NeMo's layout", () => {
  const ranking = search("mixtral-8x7b", {}, 64);
  const [best] = ranking.candidates;
  expect(best.choice.ep).toBeGreaterThan(1);
  expect(ranking.candidates.map(({ choice }) => choice)).toContainEqual(ranking.own);
  expect(verdictOn(best, ranking)).toMatch(
    /^The next mesh \(.*\) takes .* longer, mostly for .* largest other cost is/,
  );
});

test("where memory is short, the search finds what an exhaustive one does", () => {
  const small = { "model.layers": 4, "data.globalBatch": 8, "model.vocab": 32_000 };
  const [quick, all] = [false, true].map((exhaustive) => search("llama3-8b", small, 4, { memoryGb: 8, exhaustive }));
  expect(all.candidates.length + all.dropped.length).toBeGreaterThan(
    1.5 * (quick.candidates.length + quick.dropped.length),
  );
  expect(quick.candidates[0]).toEqual(all.candidates[0]);
});

test("a plan's range of times is the error on the published runs that were held out", async () => {
  const compared = await Promise.all(RUNS.filter(({ role }) => role === "held out").map(compare));
  const ratios = compared.map(({ ratio }) => ratio);
  const rounded = [Math.floor(100 * Math.min(...ratios)) / 100, Math.ceil(100 * Math.max(...ratios)) / 100];
  for (const [end, ratio] of rounded.entries()) expect(Math.abs(ratio - TRUE_OVER_PREDICTED[end])).toBeLessThan(0.015);
  for (const { run, memory } of compared) expect(memory.misfit, run.name).toBeUndefined();
});

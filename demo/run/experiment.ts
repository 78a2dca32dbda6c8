/** What the page trains. */
import { recipes, Trainer } from "../../src/index.ts";
import { layoutOverrides } from "./layouts.ts";
import { tuningCache } from "./tuning-cache.ts";

/** Every sample continues the story's first words. */
export const PROMPT = "Call me ";

/** The recipe's own first validation would be minutes away on a software adapter. */
const VALIDATION = { "trainer.evalEvery": 25, "trainer.evalBatches": 4 };

/** `?steps=100` sets the run's length. The trainer checks the value, as it does any other. */
export function openTrainer(query: URLSearchParams): Promise<Trainer> {
  const steps = query.get("steps");
  const length = steps ? { "trainer.steps": /^\d+$/.test(steps) ? Number(steps) : steps } : {};
  return Trainer.open(recipes["mini-mixtral"].recipe, {
    overrides: { ...VALIDATION, ...length, ...layoutOverrides(query) },
    tuningCache,
  });
}

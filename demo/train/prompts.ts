/** A prompt belongs to the model that it was typed for: BERT's [MASK] means nothing to T5. */
import type { Settings } from "../experiment/control.ts";
import { CONTROLS, type View } from "../experiment/experiments.ts";

const PROMPT_KEYS = ["prompt", "question"];

/** The settings that each view's models had when they were last on show. */
const left = new Map<string, Settings>();

/** If `changes` choose another model, the prompts that it was left with, or else the initial ones. */
export function promptsFor(view: View, before: Settings, { recipe }: Settings): Settings {
  if (recipe === undefined || recipe === before.recipe) return {};
  left.set(`${view} ${before.recipe}`, before);
  const prompts = CONTROLS[view].filter(({ key }) => PROMPT_KEYS.includes(key));
  return Object.fromEntries(prompts.map(({ key, initial }) => [key, left.get(`${view} ${recipe}`)?.[key] ?? initial]));
}

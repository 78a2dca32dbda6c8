/** What a text run shows of its model: a sample at the end, or for a fine-tune the same prompts before and after. */
import { InputError } from "../errors.ts";
import type { TextPrompt } from "../models/family.ts";
import type { GenerateOptions } from "../train/generate.ts";
import type { Trainer } from "../train/trainer.ts";
import { note } from "./output.ts";

const ANY_START = { prompt: "The ", raw: true };
const COMPARED = { prompts: 2, options: { tokens: 48, temperature: 0 } };

export interface Comparison extends TextPrompt {
  before: string;
  after?: string;
}

export async function sampleOf(trainer: Trainer): Promise<string | undefined> {
  const start = trainer.prompts.find(({ raw }) => !raw || trainer.recipe.model.from) ?? ANY_START;
  const text = await textOf(trainer, start, { seed: trainer.recipe.trainer.seed });
  return text === undefined ? undefined : shown(start, text);
}

/** None, unless the run is at its start, and starts from a model. */
export async function samplesBefore(trainer: Trainer): Promise<Comparison[]> {
  const comparisons: Comparison[] = [];
  if (!trainer.recipe.model.from || trainer.step > 0) return comparisons;
  for (const start of trainer.prompts.slice(0, COMPARED.prompts)) {
    const before = await textOf(trainer, start, COMPARED.options);
    if (before === undefined) break;
    note(`Before:\n${shown(start, before)}\n`);
    comparisons.push({ ...start, before });
  }
  return comparisons;
}

export function samplesAfter(trainer: Trainer, comparisons: readonly Comparison[]): Promise<Comparison[]> {
  return Array.fromAsync(comparisons, async (one) => ({ ...one, after: await textOf(trainer, one, COMPARED.options) }));
}

export function describeComparison({ prompt, raw, before, after = "" }: Comparison): string {
  const continued = raw ? "…" : "";
  return `Prompt: ${prompt}${continued}\nBefore: ${continued}${before}\nAfter:  ${continued}${after}`;
}

function shown({ prompt, raw }: TextPrompt, text: string): string {
  return raw ? prompt + text : `> ${prompt}\n${text}`;
}

/** A model that cannot give a sample can still be trained, so that is no failure. */
async function textOf(
  trainer: Trainer,
  { prompt, raw }: TextPrompt,
  options: GenerateOptions,
): Promise<string | undefined> {
  try {
    return await trainer.generate(prompt, { ...options, raw });
  } catch (error) {
    if (!(error instanceof InputError)) throw error;
    note(`This model gives no sample. ${error.message}`);
  }
}

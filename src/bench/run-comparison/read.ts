/** Reads a run folder for a comparison. It takes no lock and writes nothing, so the run may still be going. */

import type { z } from "zod";
import { InputError } from "../../errors.ts";
import { DEFAULT_FAMILY, FAMILIES, type Family } from "../../families.ts";
import type { Store } from "../../io/store/store.ts";
import { chunksOf } from "../../io/streams.ts";
import { DEFAULT_OPTIMIZER, OPTIMIZERS } from "../../optim/registry.ts";
import { RECIPE, RunFolder } from "../../train/checkpoint/run-folder.ts";
import { METRICS } from "../../train/metrics/metrics-log.ts";
import { type RecipeInput, SECTIONS } from "../../train/recipe/fields.ts";
import { type Fields, flatten } from "../../train/recipe/merge.ts";
import { isRecord } from "../../util/objects.ts";

const FIGURES = ["loss", "valLoss", "lr", "gradNorm", "tokensPerSecond", "peakBytes"] as const;

export type Figure = (typeof FIGURES)[number];

/** A line of metrics.jsonl. JSON has no NaN or infinity, so a figure that was not finite is null. */
export type LoggedStep = { step: number; skipped: boolean } & { [Name in Figure]?: number | null };

export interface Run {
  label: string;
  path: string;
  fields: Fields;
  steps: LoggedStep[];
  /** A resume cannot change the global batch or the sequence length, so this holds for every step of the run. */
  tokensPerStep: number;
}

export async function readRun(store: Store, path: string, label: string): Promise<Run> {
  const entry = await store.stat(path);
  if (entry?.kind !== "folder") {
    throw new InputError(`${path} ${entry ? "is a file" : "does not exist"}. Give the folder that train wrote to.`);
  }
  const recipe = await new RunFolder(store, path).recipe();
  if (!recipe) {
    throw new InputError(
      `${path} is not a run folder, since it has no ${RECIPE} that train wrote. Give the folder that holds ${METRICS}.`,
    );
  }
  const stored = flatten(recipe);
  const family = FAMILIES.get(String(stored["model.type"] ?? DEFAULT_FAMILY));
  const fields = { ...defaultsFor(stored, family), ...completedModel(recipe, stored, family), ...stored };
  const tokensPerStep = Number(fields["data.globalBatch"]) * Number(fields["data.seqLength"]);
  return { label, path, fields, tokensPerStep, steps: await readSteps(store, `${path}/${METRICS}`) };
}

/**
 * A run from an earlier release lacks the fields that were added since, and ran as their defaults do. The recipe is not
 * resolved again, because that would refuse a family whose plugin is not loaded.
 */
function defaultsFor(stored: Fields, family?: Family): Fields {
  const schemas: [section: string, schema: z.ZodObject | undefined][] = [
    ["model", family?.architecture.fields],
    ["data", family?.task.data.fields],
    ["optim", OPTIMIZERS[String(stored["optim.name"] ?? DEFAULT_OPTIMIZER)]?.fields],
    ...Object.entries(SECTIONS),
  ];
  const defaults: Fields = {};
  for (const [section, schema] of schemas) {
    for (const [name, field] of Object.entries(schema?.shape ?? {})) {
      defaults[`${section}.${name}`] = field.safeParse(undefined).data;
    }
  }
  defaults["lora.targets"] = family?.architecture.loraTargets ?? defaults["lora.targets"];
  return defaults;
}

/** Some of a model's defaults follow from its other fields, so only its architecture can fill them in. */
function completedModel({ model }: RecipeInput, stored: Fields, family?: Family): Fields {
  try {
    return flatten({ model: { ...family?.architecture.complete({ ...model }, Number(stored["data.seqLength"])) } });
  } catch {
    return {}; // A plugin may have given this type other fields. Those that the run stored can still be compared.
  }
}

/** Monitors can make the file far larger than a string may be, so it is read in chunks. */
async function readSteps(store: Store, path: string): Promise<LoggedStep[]> {
  const entry = await store.stat(path);
  if (entry?.kind === "folder") throw new InputError(`${path} is a folder, but must be the run's file of metrics.`);
  const steps: LoggedStep[] = [];
  let lineNumber = 0;
  const addLine = (line: string): void => {
    lineNumber++;
    if (line.trim() !== "") steps.push(parseStep(line, steps.at(-1)?.step ?? 0, `${path}, line ${lineNumber}`));
  };
  const decoder = new TextDecoder();
  let lastLine = "";
  for await (const chunk of chunksOf(store, path, entry?.size ?? 0)) {
    const lines = (lastLine + decoder.decode(chunk, { stream: true })).split(/\r\n|\n|\r(?=.)/);
    lastLine = lines.pop() ?? "";
    lines.forEach(addLine);
  }
  // A run that is still going, or was killed, may have written only a part of its last line.
  const isCutShort = lastLine.startsWith("{") && parseJson(lastLine) === undefined;
  if (!isCutShort) addLine(lastLine);
  return steps;
}

function parseStep(line: string, previousStep: number, place: string): LoggedStep {
  const metrics = parseJson(line);
  if (!isRecord(metrics)) throw new InputError(`${place}: not a JSON object in UTF-8. Repair or delete the line.`);
  const { step } = metrics;
  if (typeof step !== "number" || !Number.isSafeInteger(step) || step <= previousStep) {
    const given = JSON.stringify(step) ?? "missing";
    throw new InputError(`${place}: step is ${given}, but must be a whole number above ${previousStep}.`);
  }
  const logged: LoggedStep = { step, skipped: metrics.skipped === true };
  for (const name of FIGURES) {
    const value = metrics[name];
    if (value === undefined) continue;
    if (value !== null && typeof value !== "number") {
      throw new InputError(`${place}: ${name} is ${JSON.stringify(value)}, but must be a number or null.`);
    }
    logged[name] = Number.isFinite(value) ? value : null;
  }
  return logged;
}

function parseJson(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

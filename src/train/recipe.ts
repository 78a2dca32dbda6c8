/** Turns what a user wrote into a complete recipe, or says exactly what is wrong with it. */
import type { z } from "zod";
import { didYouMean, InputError } from "../errors.ts";
import { text } from "../fields.ts";
import { FAMILIES, familyOf } from "../models/registry.ts";
import { type Overrides, RECIPE_FORMAT, type Recipe, type RecipeInput, SECTIONS } from "./recipe-fields.ts";

/** A recipe's fields by their dotted names. */
export type Fields = Record<string, unknown>;

/** Model fields that say how to train, and so may differ from those of the model that a run starts from. */
const TRAINING_FIELDS = ["model.from", "model.auxLoss", "model.initStd", "model.attention", "model.context"];
/** With no data.microBatch, a micro-batch is as large as fits in this many tokens. */
const MICRO_BATCH_TOKENS = 4096;

export function flatten(recipe: RecipeInput): Fields {
  const { format = RECIPE_FORMAT, ...sections } = recipe;
  if (format !== RECIPE_FORMAT) {
    throw new InputError(
      `This recipe has format ${JSON.stringify(format)}, and we read ${RECIPE_FORMAT}. Update Shardlab.`,
    );
  }
  const entries = Object.entries(sections).flatMap(([section, fields]): [string, unknown][] => {
    if (fields !== null && (typeof fields !== "object" || Array.isArray(fields))) return [[section, fields]];
    return Object.entries(fields ?? {}).map(([name, value]) => [`${section}.${name}`, value]);
  });
  return Object.fromEntries(entries.filter(([, value]) => value !== undefined));
}

export function isArchitecture(key: string): boolean {
  return key.startsWith("model.") && !TRAINING_FIELDS.includes(key);
}

/** `architecture` is that of the model which `model.from` names. It replaces the recipe's own. */
export function resolveRecipe(base: RecipeInput, overrides: Overrides = {}, architecture?: Fields): Recipe {
  const inherited = flatten(base);
  checkFieldNames(base, overrides);
  const type = architecture?.["model.type"] ?? overrides["model.type"] ?? inherited["model.type"] ?? "llama";
  const family = familyOf(type);
  const changesFamily = type !== (inherited["model.type"] ?? type);
  const isOutdated = (key: string): boolean =>
    (architecture !== undefined && isArchitecture(key)) ||
    (changesFamily &&
      !keysOf("model", family.fields).includes(key) &&
      key.startsWith("model.") &&
      key !== "model.from") ||
    (key === "trainer.epochs" && "trainer.steps" in overrides) ||
    (key === "trainer.steps" && "trainer.epochs" in overrides);
  const kept = Object.fromEntries(Object.entries(inherited).filter(([key]) => !isOutdated(key)));
  const fields: Fields = { ...architecture, ...kept, ...overrides, "model.type": type };
  if ("trainer.steps" in fields && "trainer.epochs" in fields) {
    throw new InputError("trainer.steps and trainer.epochs are both set. Keep one.");
  }

  const data = parseSection("data", SECTIONS.data, fields);
  const modelSchema = family.fields.extend({ from: text("the path of a run or a model folder").optional() });
  const { from, ...modelFields } = parseSection("model", modelSchema, fields);
  const model = { ...family.complete(modelFields, data.seqLength), from: from as string | undefined };
  if (architecture)
    checkArchitecture({ "model.type": overrides["model.type"] ?? type, ...pick(model, overrides) }, architecture);

  // A resolved recipe's micro-batch was most likely our choice, so it gives way as an unset one does.
  const isMicroBatchSet = "data.microBatch" in overrides || base.format === undefined;
  return {
    format: RECIPE_FORMAT,
    model,
    data: { ...data, microBatch: fitMicroBatch(data, isMicroBatchSet) },
    optim: parseSection("optim", SECTIONS.optim, fields),
    trainer: parseSection("trainer", SECTIONS.trainer, fields),
  };
}

function keysOf(section: string, schema: z.ZodObject): string[] {
  return Object.keys(schema.shape).map((name) => `${section}.${name}`);
}

export function checkFieldNames(recipe: RecipeInput, overrides: Overrides = {}): void {
  const keys = Object.keys({ ...flatten(recipe), ...overrides });
  const known = [
    "model.from",
    ...[...FAMILIES.values()].flatMap(({ fields }) => keysOf("model", fields)),
    ...Object.entries(SECTIONS).flatMap(([section, schema]) => keysOf(section, schema)),
  ];
  const unknown = keys.find((key) => !known.includes(key));
  if (unknown === undefined) return;
  // The right field in the wrong section, or in none, is nearer than any misspelling.
  const misplaced = known.filter((key) => key.split(".")[1].toLowerCase() === unknown.split(".").at(-1)?.toLowerCase());
  throw new InputError(
    `"${unknown}" is not a recipe field. ${didYouMean(unknown, misplaced.length ? misplaced : known)}`,
  );
}

function parseSection<Schema extends z.ZodObject>(section: string, schema: Schema, fields: Fields): z.infer<Schema> {
  const own = Object.entries(fields).filter(([key]) => key.startsWith(`${section}.`));
  const stray = own.find(([key]) => !keysOf(section, schema).includes(key));
  if (stray) throw new InputError(`${stray[0]} does not apply to model.type=${fields["model.type"]}. Leave it out.`);
  const result = schema.safeParse(
    Object.fromEntries(own.map(([key, value]) => [key.slice(section.length + 1), value])),
  );
  if (result.success) return result.data;
  const [{ path, message }] = result.error.issues;
  const key = `${section}.${String(path[0])}`;
  const given = fields[key] === null ? "not set" : JSON.stringify(fields[key]);
  throw new InputError(`${key} is ${given}, but must be ${message}.`);
}

function pick(model: Recipe["model"], overrides: Overrides): Fields {
  return Object.fromEntries(
    Object.entries(flatten({ model })).filter(([key]) => key in overrides && key !== "model.type"),
  );
}

function checkArchitecture(wanted: Fields, architecture: Fields): void {
  const key = Object.keys(wanted).find((name) => isArchitecture(name) && wanted[name] !== architecture[name]);
  if (key) {
    throw new InputError(`${key} is ${wanted[key]}, but the model to load has ${architecture[key]}. Leave ${key} out.`);
  }
}

function fitMicroBatch({ microBatch, globalBatch, seqLength }: z.infer<typeof SECTIONS.data>, isSet: boolean): number {
  if (microBatch !== undefined && isSet && globalBatch % microBatch !== 0) {
    throw new InputError(
      `data.microBatch (${microBatch}) must divide data.globalBatch (${globalBatch}). Change it, or leave it out.`,
    );
  }
  let size = Math.min(globalBatch, microBatch ?? Math.max(1, Math.floor(MICRO_BATCH_TOKENS / seqLength)));
  while (globalBatch % size !== 0) size--;
  return size;
}

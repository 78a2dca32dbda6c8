/** Lays a recipe, the architecture of the model that it starts from, and the user's overrides over one another. */

import type { z } from "zod";
import { didYouMean, InputError } from "../../errors.ts";
import { architectureOf, DEFAULT_FAMILY, FAMILIES, type Family, familyOf } from "../../families.ts";
import { type FieldRole, fieldRoles } from "../../fields.ts";
import type { Architecture } from "../../models/architecture.ts";
import { DEFAULT_OPTIMIZER, OPTIMIZERS } from "../../optim/registry.ts";
import { FP8_FIELDS, type Overrides, RECIPE_FORMAT, type Recipe, type RecipeInput, SECTIONS } from "./fields.ts";

/** A recipe's fields by their dotted names. */
export type Fields = Record<string, unknown>;

function declaredRole(key: string, { fields }: Architecture): FieldRole | undefined {
  return fieldRoles.get(fields.shape[key.replace(/^model\./, "")]);
}

/**
 * "architecture" belongs to the weights, so `model.from` dictates it. "mathematics" decides what a run computes, so a
 * resume may not change it. "means" is how the run is computed, watched and saved.
 */
export function roleOf(key: string, architecture: Architecture): "architecture" | "mathematics" | "means" {
  const declared = declaredRole(key, architecture);
  // The data is known by its tokens, so its files may move.
  if (declared === "means" || /^data\.(path|columns|tokenizer|microBatch|auto[A-Z]\w+)$/.test(key)) return "means";
  if (declared || /^(model\.from|trainer\.(seed|precision|fp8\w+))$/.test(key)) return "mathematics";
  if (key.startsWith("model.")) return "architecture";
  return /^(data|optim|lora)\./.test(key) ? "mathematics" : "means";
}

export function flatten(recipe: RecipeInput): Fields {
  if (typeof recipe !== "object" || recipe === null || Array.isArray(recipe)) {
    throw new InputError('This is not a recipe. A recipe is an object with sections such as "model" and "data".');
  }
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
  const isPlain = (value: unknown): boolean => typeof value !== "object" || value === null;
  const [nested] = entries.find(([, value]) => !(Array.isArray(value) ? value.every(isPlain) : isPlain(value))) ?? [];
  if (nested) throw new InputError(`${nested} has fields of its own, but must be a number, a word or a list.`, nested);
  return Object.fromEntries(entries.filter(([, value]) => value !== undefined));
}

export function keysOf(section: string, schema: z.ZodObject): string[] {
  return Object.keys(schema.shape).map((name) => `${section}.${name}`);
}

/** `origin` is the recipe of the model that `model.from` names. */
export function mergeFields(base: RecipeInput, overrides: Overrides, origin?: Recipe): Fields {
  const inherited = flatten(base);
  familyOf(overrides["model.type"] ?? inherited["model.type"] ?? DEFAULT_FAMILY); // An unknown type explains any unknown keys.
  checkKeys(Object.keys({ ...inherited, ...overrides }));
  const keep = (fields: Fields, isKept: (key: string) => boolean): Fields =>
    Object.fromEntries(Object.entries(fields).filter(([key]) => isKept(key)));

  let fields = inherited;
  if (origin) {
    const architecture = architectureOf(origin.model);
    const dictated = keep(
      flatten(origin),
      (key) => roleOf(key, architecture) === "architecture" || declaredRole(key, architecture) === "reach",
    );
    // The model brings its tokenizer too, unless the recipe was written for that model and names another.
    const isReplaced = (key: string): boolean =>
      roleOf(key, architecture) === "architecture" || (key === "data.tokenizer" && !inherited["model.from"]);
    const adapter = origin.lora.rank > 0 ? flatten({ lora: origin.lora }) : {};
    if (inherited["lora.rank"] === 0) delete adapter["lora.base"];
    fields = { ...adapter, ...keep(fields, (key) => !isReplaced(key)), ...dictated };
  }
  const type = overrides["model.type"] ?? fields["model.type"] ?? DEFAULT_FAMILY;
  const inheritedType = inherited["model.type"] ?? type;
  if (type !== inheritedType) fields = keep(fields, carriesOver(familyOf(inheritedType), familyOf(type)));

  // A recipe's settings for its own optimizer, such as AdamW's betas, mean nothing to another. Nor does the
  // length of its decay mean anything to another schedule.
  const [had, has] = [fields, { ...fields, ...overrides }].map((given) => keysOf("optim", optimizerFields(given)));
  fields = keep(fields, (key) => !had.includes(key) || has.includes(key));
  if ((overrides["optim.schedule"] ?? "wsd") !== "wsd") fields = keep(fields, (key) => key !== "optim.decayShare");

  // A run that is told to train all the weights has no frozen ones to quantize.
  if (overrides["lora.rank"] === 0) fields = keep(fields, (key) => key !== "lora.base");

  // A recipe's fp8 settings go with its precision.
  const leavesFp8 = fields["trainer.precision"] === "fp8" && (overrides["trainer.precision"] ?? "fp8") !== "fp8";
  if (leavesFp8) fields = keep(fields, (key) => !FP8_FIELDS.some((name) => key === `trainer.${name}`));

  const lengths = ["trainer.steps", "trainer.epochs"];
  if (lengths.some((key) => key in overrides)) fields = keep(fields, (key) => !lengths.includes(key));
  fields = { ...fields, ...overrides, "model.type": type };
  if (lengths.every((key) => key in fields)) throw new InputError(`${lengths.join(" and ")} are both set. Keep one.`);
  return fields;
}

/** The own fields of the optimizer that is named. A wrong name gives the default's, and is refused with its section. */
export function optimizerFields(given: Fields): z.ZodObject {
  return OPTIMIZERS[String(given["optim.name"])]?.fields ?? OPTIMIZERS[DEFAULT_OPTIMIZER].fields;
}

/** Which of a recipe's fields still mean something when its model becomes one of another family. */
function carriesOver(from: Family, to: Family): (key: string) => boolean {
  const modelKeys = ["model.from", ...keysOf("model", to.architecture.fields)];
  const [had, has] = [from.task.data, to.task.data];
  const foreign = had === has ? [] : keysOf("data", had.fields).filter((key) => key !== "data.path");
  return (key) => (key.startsWith("model.") ? modelKeys.includes(key) : !foreign.includes(key));
}

function checkKeys(keys: readonly string[]): void {
  const known = [
    "model.from",
    ...[...FAMILIES.values()].flatMap(({ architecture, task }) => [
      ...keysOf("model", architecture.fields),
      ...keysOf("data", task.data.fields),
    ]),
    ...Object.values(OPTIMIZERS).flatMap(({ fields }) => keysOf("optim", fields)),
    ...Object.entries(SECTIONS).flatMap(([section, schema]) => keysOf(section, schema)),
  ];
  const unknown = keys.find((key) => !known.includes(key));
  if (unknown === undefined) return;
  // The right field in the wrong section, or in none, is nearer than any misspelling.
  const misplaced = known.find((key) => key.split(".")[1].toLowerCase() === unknown.split(".").at(-1)?.toLowerCase());
  const hint = misplaced
    ? `Did you mean "${misplaced}"?`
    : didYouMean(unknown, known, "See docs/recipes.md for the fields.");
  throw new InputError(`"${unknown}" is not a recipe field. ${hint}`, unknown);
}

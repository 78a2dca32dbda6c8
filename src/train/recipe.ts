/** Turns what a user wrote into a complete recipe, or says exactly what is wrong with it. */
import type { z } from "zod";
import { InputError } from "../errors.ts";
import { text } from "../fields.ts";
import { familyOf } from "../models/registry.ts";
import { brokenRule, checkLayout, type Layout, type Workload } from "../parallel/layout.ts";
import { type Overrides, RECIPE_FORMAT, type Recipe, type RecipeInput, SECTIONS } from "./recipe-fields.ts";
import { type Fields, flatten, keysOf, mergeFields, roleOf } from "./recipe-merge.ts";

/** With no data.microBatch, a micro-batch is as large as fits in this many tokens. */
const MICRO_BATCH_TOKENS = 4096;

/** `origin` is the recipe of the model that `model.from` names. Its architecture replaces that of `base`. */
export function resolveRecipe(base: RecipeInput, overrides: Overrides = {}, origin?: Recipe): Recipe {
  const fields = mergeFields(base, overrides, origin);
  const family = familyOf(fields["model.type"]);
  const data = parseSection("data", SECTIONS.data, fields);
  const modelSchema = family.fields.extend({ from: text("the path of a run or a model folder").optional() });
  const { from, ...modelFields } = parseSection("model", modelSchema, fields);
  const model = { ...family.complete(modelFields, data.seqLength), from: from as string | undefined };
  if (origin) checkArchitecture(model, origin);

  const parallel = parseSection("parallel", SECTIONS.parallel, fields);
  if (parallel.cp > 1 && fields["model.attention"] === "unfused") {
    throw new InputError("parallel.cp merges partial softmaxes, which only model.attention=flash gives. Use that.");
  }
  const isAuto = !("data.microBatch" in overrides) && (data.microBatch ?? data.autoMicroBatch) === data.autoMicroBatch;
  const work = {
    ...family.sharding(model),
    ...data,
    layers: model.layers,
    microBatch: isAuto ? undefined : data.microBatch,
  };
  checkLayout(parallel, work);
  const microBatch = work.microBatch ?? fitMicroBatch(parallel, work);
  return {
    format: RECIPE_FORMAT,
    model,
    data: { ...data, microBatch, autoMicroBatch: isAuto ? microBatch : undefined },
    optim: parseSection("optim", SECTIONS.optim, fields),
    parallel,
    trainer: parseSection("trainer", SECTIONS.trainer, fields),
  };
}

export function onOneRank(recipe: Recipe): Recipe {
  return { ...recipe, parallel: SECTIONS.parallel.parse({}) };
}

function parseSection<Schema extends z.ZodObject>(section: string, schema: Schema, fields: Fields): z.infer<Schema> {
  const own = Object.entries(fields).filter(([key]) => key.startsWith(`${section}.`));
  const [stray] = own.find(([key]) => !keysOf(section, schema).includes(key)) ?? [];
  if (stray)
    throw new InputError(`${stray} does not apply to model.type=${fields["model.type"]}. Leave it out.`, stray);
  const result = schema.safeParse(
    Object.fromEntries(own.map(([key, value]) => [key.slice(section.length + 1), value])),
  );
  if (result.success) return result.data;
  const [{ path, message }] = result.error.issues;
  const key = `${section}.${String(path[0])}`;
  const given = fields[key] === null ? "has no value" : `is ${JSON.stringify(fields[key])}`;
  throw new InputError(`${key} ${given}, but must be ${message}.`, key);
}

function checkArchitecture(model: Recipe["model"], origin: Recipe): void {
  const [wanted, actual] = [flatten({ model }), flatten(origin)];
  const key = Object.keys(wanted).find((name) => roleOf(name) === "architecture" && wanted[name] !== actual[name]);
  if (key)
    throw new InputError(`${key} is ${wanted[key]}, but the model to load has ${actual[key]}. Leave ${key} out.`);
}

function fitMicroBatch(layout: Layout, work: Workload): number {
  const { dp, pp } = layout;
  // A pipeline needs several micro-batches a stage to stay busy.
  const forPipeline = work.globalBatch / dp / (pp > 1 ? 2 * pp : 1);
  let microBatch = Math.max(1, Math.floor(Math.min(forPipeline, MICRO_BATCH_TOKENS / work.seqLength)));
  while (brokenRule(layout, { ...work, microBatch })) microBatch--;
  return microBatch;
}

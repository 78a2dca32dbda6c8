/** Turns what a user wrote into a complete recipe, or says exactly what is wrong with it. */

import type { z } from "zod";
import { InputError } from "../../errors.ts";
import { architectureOf, familyOf, lengthsOf, stackSizes } from "../../families.ts";
import { text } from "../../fields.ts";
import { isQuantized } from "../../kernels/storage/quantized.ts";
import { DEFAULT_OPTIMIZER } from "../../optim/registry.ts";
import { DEFAULT_DECAY_SHARE } from "../../optim/schedule.ts";
import { brokenRule, checkLayout, type Layout, type Workload } from "../../parallel/layout.ts";
import type { DataSettings } from "../../tasks/task.ts";
import { attendsThroughScope, attentionDropoutOf } from "../blocks.ts";
import { checkQuantizedCuts } from "../lora/adapter.ts";
import {
  type DraftRecipe,
  FP8_FIELDS,
  type Overrides,
  RECIPE_FORMAT,
  type Recipe,
  type RecipeInput,
  SECTIONS,
} from "./fields.ts";
import { type Fields, flatten, keysOf, mergeFields, optimizerFields, roleOf } from "./merge.ts";

/** With no data.microBatch, a micro-batch is as large as fits in this many tokens. */
const MICRO_BATCH_TOKENS = 4096;

/** `origin` is the recipe of the model that `model.from` names. Its architecture replaces that of `base`. */
export function resolveRecipe(base: RecipeInput, overrides: Overrides = {}, origin?: Recipe): Recipe {
  return fitLayout(draftRecipe(base, overrides, origin));
}

/** Checks each field. The data may yet settle some, so the layout has to wait. */
export function draftRecipe(base: RecipeInput, overrides: Overrides, origin?: Recipe): DraftRecipe {
  const fields = mergeFields(base, overrides, origin);
  const { architecture, task } = familyOf(fields["model.type"]);
  const dataSchema = task.data.fields.extend(SECTIONS.data.shape);
  const data = parseSection("data", dataSchema, fields) as z.infer<typeof SECTIONS.data> & DataSettings;
  const modelSchema = architecture.fields.extend({ from: text("the path of a run or a model folder").optional() });
  const { from, ...modelFields } = parseSection("model", modelSchema, fields);
  const model = { ...architecture.complete(modelFields, data.seqLength), from: from as string | undefined };
  if (origin) checkArchitecture(model, origin);
  // The optimizer's schema is the one to extend, so that it keeps any checks across its fields.
  const optimSchema = optimizerFields(fields).safeExtend(SECTIONS.optim.shape);
  const isAuto = !("data.microBatch" in overrides) && data.microBatch === data.autoMicroBatch;
  return completeLora({
    format: RECIPE_FORMAT,
    model,
    data: { ...data, microBatch: isAuto ? undefined : data.microBatch },
    optim: completeOptim(parseSection("optim", optimSchema, fields) as Recipe["optim"]),
    parallel: parseSection("parallel", SECTIONS.parallel, fields),
    lora: parseSection("lora", SECTIONS.lora, { "lora.targets": architecture.loraTargets, ...fields }),
    trainer: completeFp8(parseSection("trainer", SECTIONS.trainer, fields)),
  });
}

/** Refuses a quantized base where it cannot be honoured, and leaves out the fields that say nothing. */
function completeLora(draft: DraftRecipe): DraftRecipe {
  const { base, init, ...rest } = draft.lora;
  const lora = { ...rest, ...(init === "xavier" && { init }) };
  if (!isQuantized(base)) return { ...draft, lora };
  const refuse = (reason: string): never => {
    throw new InputError(`lora.base=${base} ${reason}`, "lora.base");
  };
  if (lora.rank === 0) refuse("holds frozen weights, and without lora.rank none are frozen. Set lora.rank too.");
  if (draft.trainer.precision === "fp8") {
    refuse("and trainer.precision=fp8 would each round the same weights. Set trainer.precision=bf16.");
  }
  return { ...draft, lora: { ...lora, base } };
}

function completeFp8(given: Recipe["trainer"]): Recipe["trainer"] {
  const trainer = { ...given };
  for (const name of FP8_FIELDS) {
    if (!trainer[name]) delete trainer[name];
    else if (trainer.precision !== "fp8") {
      throw new InputError(`trainer.${name} needs trainer.precision=fp8. Set that too.`, `trainer.${name}`);
    }
  }
  return trainer;
}

/** Refuses the settings that this model's attention could not honour. */
function checkAttention({ model, trainer }: DraftRecipe): void {
  const field = trainer.fp8Attention
    ? "trainer.fp8Attention"
    : attentionDropoutOf(model) > 0 && "model.attentionDropout";
  if (!field) return;
  if (trainer.fp8Attention && model.attention === "unfused")
    throw new InputError(`${field} needs model.attention=flash. Set that.`, field);
  if (attendsThroughScope(model)) return;
  throw new InputError(`${field} acts on scope.attention(), which this model does not use. Leave it out.`, field);
}

/** Refuses the `optim` fields that do not go together, and fills in the default that only WSD has. */
function completeOptim(optim: Recipe["optim"]): Recipe["optim"] {
  if (optim.name === "muon" && optim.lr === 0) {
    throw new InputError("optim.lr must be above 0 with Muon, whose rate follows it in proportion.", "optim.lr");
  }
  const refuse = (key: string): never => {
    throw new InputError(`${key} does not apply to optim.schedule=${optim.schedule}. Leave it out.`, key);
  };
  if (optim.schedule !== "wsd") return optim.decayShare === undefined ? optim : refuse("optim.decayShare");
  if (optim.constantSteps > 0) refuse("optim.constantSteps");
  return { ...optim, decayShare: optim.decayShare ?? DEFAULT_DECAY_SHARE };
}

/** Checks that the layout divides the work, and chooses a micro-batch unless the user has. */
export function fitLayout(draft: DraftRecipe, maxWorkers?: number): Recipe {
  const { data, parallel } = draft;
  const work = workloadOf(draft, maxWorkers);
  checkLayout(parallel, work);
  checkQuantizedCuts(draft);
  checkAttention(draft);
  const microBatch = data.microBatch ?? fitMicroBatch(parallel, work);
  return { ...draft, data: { ...data, microBatch, autoMicroBatch: data.microBatch ? undefined : microBatch } };
}

export function workloadOf(draft: DraftRecipe, maxWorkers?: number): Workload {
  const { model, data } = draft;
  const hasUnfusedAttention = model.attention === "unfused";
  const sizes = { stacks: stackSizes(model), predictedLength: lengthsOf(draft).positions };
  return { ...data, ...architectureOf(model).sharding(model), ...sizes, hasUnfusedAttention, maxWorkers };
}

export function onOneRank(recipe: Recipe): Recipe {
  return { ...recipe, parallel: SECTIONS.parallel.parse({}) };
}

function parseSection<Schema extends z.ZodObject>(section: string, schema: Schema, fields: Fields): z.infer<Schema> {
  const own = Object.entries(fields).filter(([key]) => key.startsWith(`${section}.`));
  const [stray] = own.find(([key]) => !keysOf(section, schema).includes(key)) ?? [];
  const choice = section === "optim" ? "optim.name" : "model.type";
  const chosen = fields[choice] ?? DEFAULT_OPTIMIZER;
  if (stray) throw new InputError(`${stray} does not apply to ${choice}=${chosen}. Leave it out.`, stray);
  const result = schema.safeParse(
    Object.fromEntries(own.map(([key, value]) => [key.slice(section.length + 1), value])),
  );
  if (result.success) return result.data;
  const [{ path, message }] = result.error.issues;
  if (path.length === 0) throw new InputError(message);
  const key = `${section}.${String(path[0])}`;
  const given = fields[key] === null ? "has no value" : `is ${JSON.stringify(fields[key])}`;
  throw new InputError(`${key} ${given}, but must be ${message}.`, key);
}

function checkArchitecture(model: Recipe["model"], origin: Recipe): void {
  const [wanted, actual] = [flatten({ model }), flatten(origin)];
  const isFixed = (name: string): boolean => roleOf(name, architectureOf(origin.model)) === "architecture";
  const key = Object.keys({ ...wanted, ...actual }).find((name) => isFixed(name) && wanted[name] !== actual[name]);
  if (!key) return;
  const [asked, found] = [wanted[key], actual[key]].map((value) => value ?? "the default");
  throw new InputError(`${key} is ${asked}, but the model to load has ${found}. Leave ${key} out.`);
}

function fitMicroBatch(layout: Layout, work: Workload): number {
  const { dp, pp } = layout;
  // A pipeline needs several micro-batches a stage to stay busy.
  const forPipeline = work.globalBatch / dp / (pp > 1 ? 2 * pp : 1);
  let microBatch = Math.max(1, Math.floor(Math.min(forPipeline, MICRO_BATCH_TOKENS / work.seqLength)));
  while (brokenRule(layout, { ...work, microBatch })) microBatch--;
  return microBatch;
}

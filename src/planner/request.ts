/** From what a user asks for to what a plan needs. It reads files only if the recipe leaves a size to them. */
import { z } from "zod";
import { MOCK } from "../data/mock.ts";
import { taskOf } from "../families.ts";
import { oneOf, parseOptions, positive } from "../fields.ts";
import { withHub } from "../io/hub/hub-store.ts";
import { MemoryStore } from "../io/store/memory-store.ts";
import type { Store } from "../io/store/store.ts";
import { recipeOfSource } from "../train/checkpoint/source.ts";
import type { HostOptions } from "../train/cluster/device.ts";
import { checkTargets } from "../train/lora/adapter.ts";
import { settleDraft } from "../train/prepare.ts";
import type { DraftRecipe, Overrides, Recipe, RecipeInput } from "../train/recipe/fields.ts";
import { flatten, mergeFields } from "../train/recipe/merge.ts";
import { draftRecipe, fitLayout } from "../train/recipe/recipe.ts";
import { describedHardware, type Hardware, type HardwareInput, THIS_ADAPTER } from "./hardware.ts";
import { measureAdapter } from "./measure.ts";
import { findModelConfig, recipeOfConfig } from "./model-config.ts";
import { type Plan, type PlanSettings, planRecipe } from "./plan.ts";
import { OVERLAPS } from "./work.ts";

export interface PlanOptions extends HostOptions, Omit<PlanSettings, "cache" | "onTraced"> {
  overrides?: Overrides;
  /** Where the data and `model.from` are. */
  store?: Store;
  /** "a100", "h100" (the default), "h200", "b200", "adapter", or the fields of a hardware file. */
  hardware?: string | Partial<HardwareInput & { from: string }>;
}

let measured: Promise<Hardware> | undefined;

export async function plan(base: RecipeInput, options: PlanOptions = {}): Promise<Plan> {
  const settings = checkSettings(options);
  const recipe = fitLayout(await draftToPlan(base, options), Number.POSITIVE_INFINITY);
  return planRecipe(recipe, await hardwareFor(options), settings);
}

export function checkSettings({ overlap, tokens }: { overlap?: unknown; tokens?: unknown }): PlanSettings {
  const fields = { overlap: z.array(oneOf(...OVERLAPS), { error: "a list" }).optional(), tokens: positive.optional() };
  return parseOptions(fields, { overlap, tokens });
}

export function hardwareFor(options: PlanOptions): Promise<Hardware> | Hardware {
  if (options.hardware !== THIS_ADAPTER) return describedHardware(options.hardware ?? "h100");
  measured ??= measureAdapter(options).catch((error) => {
    measured = undefined;
    throw error;
  });
  return measured;
}

export async function draftToPlan(base: RecipeInput, options: PlanOptions): Promise<DraftRecipe> {
  const store = withHub(options.store ?? new MemoryStore(), options);
  const { "model.from": from, "data.path": path } = { ...flatten(base), ...options.overrides };
  const overrides = { ...options.overrides, ...(path === null && { "data.path": MOCK }) };
  const origin = from ? await originOf(store, String(from)) : undefined;
  const given = mergeFields(base, overrides, origin);
  const draft = draftRecipe(base, overrides, origin);
  const isSettled = taskOf(draft.model).data.isSettled?.((field) => field in given);
  const settled = isSettled
    ? draft
    : (await settleDraft(store, base, overrides, { origin, trains: true, files: options })).draft;
  checkTargets(settled);
  return settled;
}

async function originOf(store: Store, from: string): Promise<Recipe> {
  const config = await findModelConfig(store, from);
  // An adapter on the hub has no config.json.
  return config && (await store.stat(config)) ? recipeOfConfig(store, config) : recipeOfSource(store, from);
}

/** Every field of a recipe but the family's and the optimizer's own, with its default. See docs/recipes.md. */

import { z } from "zod";
import { splitShares } from "../../data/split.ts";
import { belowOne, commaList, flag, nonNegative, oneOf, positive, real, someOf, whole } from "../../fields.ts";
import { QUANTIZED_TYPES } from "../../kernels/storage/quantized.ts";
import type { CommonConfig } from "../../models/architecture.ts";
import type { adamw } from "../../optim/adamw.ts";
import { DEFAULT_OPTIMIZER, OPTIMIZERS } from "../../optim/registry.ts";
import { SCHEDULES } from "../../parallel/placement.ts";
import type { DataSettings } from "../../tasks/task.ts";

/** The version of recipe.json and of the run folder around it. */
export const RECIPE_FORMAT = 1;

// Too large a degree is the layout's fault to report, with the nearest that work.
const degree = real("a whole number, 1 or more", (value) => Number.isInteger(value) && value >= 1);
const SPLIT = 'shares for training (above 0), validation and test, such as "99,1,0"';
const split = commaList(SPLIT).refine((shares) => splitShares(shares) !== undefined, { error: SPLIT });

/** The papers' names for the values of `parallel.shard`. A resolved recipe has the value itself. */
const SHARD_ALIASES = new Map<unknown, string>(
  Object.entries({ ddp: "none", zero1: "optimizer", zero2: "gradients", zero3: "full", fsdp: "full" }),
);
const SHARDS = "one of none (ddp), optimizer (zero1), gradients (zero2), full (zero3, fsdp)";
const shard = z.preprocess(
  (name) => SHARD_ALIASES.get(name) ?? name,
  z.enum(["none", "optimizer", "gradients", "full"], { error: SHARDS }),
);

export const FP8_FIELDS = ["fp8ParamGather", "fp8Attention"] as const;

export const MONITOR_NAMES = ["speed", "time", "gradients", "zeros", "memory"] as const;

export const SECTIONS = {
  data: z.object({
    globalBatch: whole(1, 2 ** 20).default(8),
    microBatch: whole(1).optional(),
    /** Our own choice of microBatch, if it was ours. While the two are equal it may be made again. */
    autoMicroBatch: whole(1).optional(),
    split: split.default("99,1,0"),
    shuffle: flag.default(true),
  }),
  /** The optimizer that `name` chooses adds fields of its own. */
  optim: z.object({
    name: oneOf(...(Object.keys(OPTIMIZERS) as [string, ...string[]])).default(DEFAULT_OPTIMIZER),
    lr: nonNegative.default(1e-3),
    minLr: nonNegative.default(0),
    schedule: oneOf("constant", "cosine", "warmup-hold", "wsd").default("cosine"),
    warmupSteps: whole(0).default(0),
    holdSteps: whole(0).default(0),
    constantSteps: whole(0).default(0),
    /** Only `wsd` has it, and recipe.ts fills in its default. */
    decayShare: real("a number above 0, and at most 1", (value) => value > 0 && value <= 1).optional(),
    weightDecay: nonNegative.default(0.01),
    clip: nonNegative.default(1),
    ema: belowOne.default(0),
  }),
  parallel: z.object({
    tp: degree.default(1),
    cp: degree.default(1),
    dp: degree.default(1),
    pp: degree.default(1),
    ep: degree.default(1),
    sp: flag.default(false),
    schedule: oneOf(...SCHEDULES).default("1f1b"),
    virtualStages: whole(1).default(1),
    shard: shard.default("none"),
    context: oneOf("ring", "ulysses").default("ring"),
    overlap: flag.default(false),
    transport: oneOf("workers", "shared").default("workers"),
  }),
  lora: z.object({
    rank: whole(0, 1024).default(0),
    alpha: positive.default(32),
    dropout: belowOne.default(0),
    targets: commaList("names of projections with commas between them").default("q_proj,k_proj,v_proj,o_proj"),
    /** A resolved recipe leaves out "same", so that it equals one that never set the field. */
    base: oneOf("same", ...QUANTIZED_TYPES).optional(),
    /** How A starts. A resolved recipe leaves out "kaiming" likewise. */
    init: oneOf("kaiming", "xavier").optional(),
  }),
  trainer: z.object({
    steps: whole(1).default(100),
    epochs: positive.optional(),
    seed: whole(0, Number.MAX_SAFE_INTEGER).default(1234),
    precision: oneOf("f32", "bf16", "fp8").default("f32"),
    /** These two need fp8. A resolved recipe leaves out "false", so that it equals one that never set the field. */
    fp8ParamGather: flag.optional(),
    fp8Attention: flag.optional(),
    recompute: flag.default(false),
    tensorCores: flag.optional(),
    tune: z.union([oneOf("auto"), flag], { error: "auto, true or false" }).default("auto"),
    evalEvery: whole(0).default(0),
    evalBatches: whole(0).default(8),
    evalSplit: oneOf("validation", "train").optional(),
    targetLoss: positive.optional(),
    logEvery: whole(1).default(10),
    previewEvery: whole(0).default(0),
    checkpoints: flag.optional(),
    checkpointEvery: whole(0).default(0),
    keep: whole(1).default(3),
    keepBy: oneOf("newest", "best").default("newest"),
    monitors: someOf(MONITOR_NAMES).default("none"),
    tensorboard: flag.default(true),
    prefetch: flag.optional(),
    stallSeconds: positive.default(30),
  }),
};

type Sections = { [Name in keyof typeof SECTIONS]: z.infer<(typeof SECTIONS)[Name]> };

/** A recipe with every field checked and filled in. */
export interface Recipe extends Sections {
  format: number;
  optim: Sections["optim"] & z.infer<typeof adamw.fields>;
  model: CommonConfig & { from?: string } & Record<string, unknown>;
  data: Sections["data"] & DataSettings & { microBatch: number };
}

/** Before the layout has been checked. Without a micro-batch, one is still to be chosen. */
export type DraftRecipe = Omit<Recipe, "data"> & { data: Sections["data"] & DataSettings };

/** A recipe as people write it: any of the sections, each with any of its fields. */
export type RecipeInput = { format?: number } & { [Name in keyof Sections | "model"]?: Record<string, unknown> };

/** Changes to a recipe, such as `{ "optim.lr": 0.01 }`. */
export type Overrides = Record<string, unknown>;

/** What each view lets a user set, and the run that those settings mean. */
import { recipes } from "../../src/index.ts";
import { shownName } from "../finetune/base-names.ts";
import { applicable, type Control, type Settings, shardingName } from "./control.ts";
import { PLAN_CONTROLS } from "./plan-controls.ts";
import { transportOf } from "./transport.ts";

export const VIEWS = ["train", "finetune", "shard", "plan", "diffuse", "kernels", "course"] as const;
export type View = (typeof VIEWS)[number];

export type RecipeName = keyof typeof recipes;

export interface RunSpec {
  recipe: RecipeName;
  overrides: Record<string, string>;
}

const choice = (key: string, label: string, options: string, initial: string, more?: Partial<Control>): Control => ({
  key,
  label,
  allows: options.split(" "),
  initial,
  ...more,
});

/** A choice whose first option is also the library's default. */
function optional(key: string, label: string, options: string, more?: Partial<Control>): Control {
  const [implied] = options.split(" ");
  return choice(key, label, options, implied, { implied, ...more });
}

const steps = (initial: string, onGpu: string, max = 100_000): Control => ({
  key: "trainer.steps",
  label: "Steps",
  allows: { min: 1, max },
  initial,
  onGpu,
});

const SEED: Control = {
  key: "trainer.seed",
  label: "Seed",
  allows: { min: 0, max: 1e9 },
  initial: "1234",
  implied: "1234",
};
const LANGUAGE_MODEL = choice(
  "recipe",
  "Model",
  "mini-mixtral mini-llama mini-qwen-vl mini-bert mini-t5",
  "mini-mixtral",
);
const PRECISION = optional("trainer.precision", "Precision", "f32 bf16 fp8");
const TUNE = optional("trainer.tune", "Tune kernels", "auto true false");
/** A decoder continues a text. The other models answer one. */
export function isDecoder({ recipe }: Settings): boolean {
  return recipe === "mini-mixtral" || recipe === "mini-llama";
}

const WITH_EXPERTS = { appliesTo: ({ recipe }: Settings) => recipe === "mini-mixtral" };

/** A name on the hub, or that of a model that this browser keeps. See finetune/base-names.ts. */
export const BASE_MODEL: Control = {
  key: "model.from",
  label: "Base",
  allows: { length: 300 },
  form: { pattern: /^(hf:\/\/[^\s/]\S*|models\/[\w-]+\/[^./\\][^/\\]*)$/, words: "a name such as hf://ORG/NAME" },
  initial: "hf://HuggingFaceTB/SmolLM2-135M-Instruct",
  hasOwnField: true,
  shown: shownName,
};

export const CONTROLS: Record<View, readonly Control[]> = {
  train: [
    LANGUAGE_MODEL,
    choice("model.experts", "Experts", "2 4 8", "4", WITH_EXPERTS),
    choice("model.topK", "Experts a token", "1 2", "2", WITH_EXPERTS),
    choice("model.auxLoss", "Balance loss", "0 0.01 0.1", "0.01", { ...WITH_EXPERTS, implied: "0.01" }),
    choice("optim.lr", "Learning rate", "0.001 0.003 0.006 0.02", "0.006", { appliesTo: isDecoder }),
    choice("data.globalBatch", "Batch", "4 8 32", "8", { onGpu: "32", appliesTo: isDecoder }),
    PRECISION,
    steps("800", "2000"),
    SEED,
    TUNE,
    {
      key: "prompt",
      label: "Prompt",
      allows: { length: 200 },
      initial: "Call me ",
      isLive: true,
      appliesTo: isDecoder,
    },
    {
      key: "question",
      label: "Your prompt",
      allows: { length: 200 },
      initial: "",
      isLive: true,
      appliesTo: (settings) => !isDecoder(settings),
    },
  ],
  finetune: [
    BASE_MODEL,
    choice("lora.rank", "Rank", "2 4 8 16 32 64", "16"),
    choice("trainer.precision", "Precision", "f32 bf16 fp8", "bf16"),
    steps("20", "40"),
    choice("data.seqLength", "Sequence length", "64 128 256 512 1024", "128", { onGpu: "256" }),
    choice("optim.lr", "Learning rate", "0.0001 0.0004 0.001 0.003 0.01", "0.001"),
    SEED,
    TUNE,
    { key: "system", label: "System message", allows: { length: 500 }, initial: "", isLive: true },
    { key: "prompt", label: "Your prompt", allows: { length: 500 }, initial: "", isLive: true },
  ],
  shard: [
    optional("parallel.tp", "Tensor (tp)", "1 2 4", { initial: "2" }),
    optional("parallel.pp", "Pipeline (pp)", "1 2 3 4 8", { initial: "2" }),
    optional("parallel.dp", "Data (dp)", "1 2 4 8 16"),
    optional("parallel.cp", "Context (cp)", "1 2 4"),
    optional("parallel.ep", "Expert (ep)", "1 2 4"),
    optional("parallel.sp", "Sequence (sp)", "false true"),
    choice("microBatches", "Micro-batches", "1 2 4 8 16", "4"),
    optional("parallel.virtualStages", "Virtual stages", "1 2"),
    optional("parallel.schedule", "Schedule", "1f1b gpipe zero-bubble dualpipe-v"),
    optional("parallel.shard", "Sharding", "none optimizer gradients full", { shown: shardingName }),
    optional("parallel.context", "Context method", "ring ulysses"),
    optional("parallel.overlap", "Overlap", "false true"),
    choice("parallel.transport", "Transport", "auto workers shared", "auto", { implied: "workers" }),
    LANGUAGE_MODEL,
    choice("model.layers", "Layers", "2 4 8", "4"),
    optional("model.attention", "Attention", "flash unfused"),
    PRECISION,
    optional("trainer.recompute", "Activation checkpointing", "false true"),
    choice("data.seqLength", "Sequence length", "32 64 256 512", "64"),
    choice("data.globalBatch", "Batch", "2 8 16 32 64", "8", { onGpu: "16" }),
    steps("6", "12", 200),
  ],
  plan: PLAN_CONTROLS,
  diffuse: [
    choice(
      "recipe",
      "Model",
      "mini-dit mini-dit-llama mini-ec-dit mini-dit-video mini-dit-packed mini-flow mini-flow-video",
      "mini-dit",
    ),
    steps("1000", "3000"),
    SEED,
    TUNE,
    { key: "prompt", label: "Prompt", allows: { length: 200 }, initial: "", isLive: true },
    choice("guidance", "Guidance", "-1 0 1.5 4 10", "1.5", { isLive: true }),
  ],
  kernels: [
    choice("suite", "Suite", "selection kernels models parallel", "selection"),
    choice("depth", "Depth", "quick full", "quick", { onGpu: "full" }),
    { key: "filter", label: "Filter", allows: { length: 80 }, initial: "" },
    // Released links call this setting "ladder".
    choice("ladder", "Operation", "matmul attention RMSNorm", "matmul", { isLive: true }),
  ],
  course: [],
};

/** A recipe's own first validation would be long in coming on a software adapter. */
const WATCHED = { "trainer.evalEvery": "25", "trainer.evalBatches": "4" };

/** A fine-tune is a few dozen steps long. */
const WATCHED_CLOSELY = { ...WATCHED, "trainer.evalEvery": "5" };

export function runSpecOf(view: View, chosen: Settings): RunSpec {
  const settings = view === "shard" ? { ...chosen, "parallel.transport": transportOf(chosen).transport } : chosen;
  const recipe = view === "finetune" ? "llama-lora" : (settings.recipe as RecipeName);
  const sections = recipes[recipe].recipe as Record<string, Record<string, unknown>>;
  const changed = applicable(CONTROLS[view], settings).filter(({ key, implied }) => {
    const [section, field] = key.split(".");
    return field !== undefined && settings[key] !== String(sections[section]?.[field] ?? implied);
  });
  const overrides = Object.fromEntries(changed.map(({ key }) => [key, settings[key]]));
  const watched = view === "finetune" ? WATCHED_CLOSELY : WATCHED;
  return { recipe, overrides: { ...overrides, ...(view === "shard" ? microBatchOf(settings) : watched) } };
}

function microBatchOf(settings: Settings): Record<string, string> {
  const size = Number(settings["data.globalBatch"]) / Number(settings["parallel.dp"]) / Number(settings.microBatches);
  return { "data.microBatch": String(size) };
}

/** What to type in a terminal, with any of the user's text quoted so that it stays text. */
export function commandOf(...words: string[]): string {
  const quoted = words.map((word) => (/^[\w.,=/:-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`));
  return `npx shardlab ${quoted.join(" ")}`;
}

export function wordsOf({ recipe, overrides }: RunSpec): string[] {
  return [recipe, ...Object.entries(overrides).map(([key, value]) => `${key}=${value}`)];
}

/** The textbook pipeline. */
export const PIPELINE_PRESET: Settings = {
  recipe: "mini-llama",
  "model.layers": "8",
  "parallel.tp": "1",
  "parallel.pp": "4",
  microBatches: "8",
  "data.globalBatch": "16",
  "trainer.steps": "3",
};

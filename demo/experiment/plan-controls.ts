/** What the Plan view lets a user set. A recipe field that is empty keeps the recipe's own value. */
import { type Overlap, type RecipeInput, recipes } from "../../src/index.ts";
import { type Control, type Settings, shardingName } from "./control.ts";

export type Size = "full" | "scaled";

const NAMED: Record<string, { recipe: RecipeInput; full?: RecipeInput; upstream?: string }> = recipes;

export const OVERLAPS: Record<Overlap, string> = {
  gradients: "Gradient reductions",
  parameters: "Parameter all-gathers",
  pipeline: "Pipeline sends",
  tensor: "Tensor collectives",
  context: "Context rings",
  experts: "Experts' all-to-alls",
};

/** Those of a recipe's forms that can be planned with no files and no network, the larger first. */
export function formsOf(name: string): Partial<Record<Size, RecipeInput>> {
  const { recipe, full } = NAMED[name];
  const { model = {}, data = {} } = recipe;
  const needsFiles = "from" in model || data.path === null || String(data.tokenizer).startsWith("hf://");
  return { ...(full && { full }), ...(!needsFiles && { scaled: recipe }) };
}

/** The name in NeMo of the recipe's full size. */
export function upstreamOf(name: string): string | undefined {
  return NAMED[name].upstream;
}

/** The size that was asked for, or else the only one that the recipe has. */
export function formOf({ recipe, size }: Settings): { size: Size; base: RecipeInput } {
  const forms = Object.entries(formsOf(recipe));
  const [found, base] = forms.find(([name]) => name === size) ?? forms[0];
  return { size: found as Size, base };
}

const field = (key: string, label: string, allows: Control["allows"], implied?: string): Control => ({
  key,
  label,
  allows,
  initial: "",
  implied,
});

const hardwareName = (value: string): string => (value === "adapter" ? "this adapter" : value.toUpperCase());

const upTo = (max: number): Control["allows"] => ({ min: 1, max });
const ONE_OVERLAP = `(${Object.keys(OVERLAPS).join("|")})`;

export const PLAN_CONTROLS: readonly Control[] = [
  {
    key: "recipe",
    label: "Recipe",
    allows: Object.keys(NAMED).filter((name) => Object.keys(formsOf(name)).length > 0),
    initial: "dit-llama-30b-stage3-pp",
  },
  { key: "size", label: "Size", allows: ["full", "scaled"], initial: "full" },
  {
    key: "hardware",
    label: "Hardware",
    allows: ["a100", "h100", "h200", "b200", "adapter"],
    initial: "h100",
    shown: hardwareName,
  },
  field("parallel.tp", "Tensor (tp)", upTo(32), "1"),
  field("parallel.cp", "Context (cp)", upTo(32), "1"),
  field("parallel.dp", "Data (dp)", upTo(1024), "1"),
  field("parallel.pp", "Pipeline (pp)", upTo(32), "1"),
  field("parallel.ep", "Expert (ep)", upTo(64), "1"),
  field("parallel.virtualStages", "Virtual stages", upTo(16), "1"),
  field("data.microBatch", "Micro-batch", upTo(256)),
  field("data.globalBatch", "Global batch", upTo(8192), "8"),
  field("data.seqLength", "Sequence length", upTo(262_144)),
  field("parallel.sp", "Sequence (sp)", ["false", "true"], "false"),
  { ...field("parallel.shard", "Sharding", ["none", "optimizer", "gradients", "full"], "none"), shown: shardingName },
  field("parallel.schedule", "Schedule", ["1f1b", "gpipe", "zero-bubble", "dualpipe-v"], "1f1b"),
  field("parallel.context", "Context method", ["ring", "ulysses"], "ring"),
  field("parallel.overlap", "Overlap", ["false", "true"], "false"),
  field("parallel.transport", "Transport", ["workers", "shared"], "workers"),
  field("trainer.precision", "Precision", ["f32", "bf16", "fp8"], "f32"),
  field("trainer.recompute", "Activation checkpointing", ["false", "true"], "false"),
  { key: "tokens", label: "Tokens to train on", allows: upTo(1e14), initial: String(1e12) },
  {
    key: "overlap",
    label: "Overlap with compute",
    allows: { length: 60 },
    form: {
      pattern: new RegExp(`^(none|${ONE_OVERLAP}(,${ONE_OVERLAP})*)$`),
      words: `none, or some of ${Object.keys(OVERLAPS).join(", ")}`,
    },
    initial: "gradients,parameters,pipeline,context",
  },
].map((control) => ({ ...control, hasOwnField: true }));

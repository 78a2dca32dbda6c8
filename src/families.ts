/**
 * The registry of model families. A family is what `model.type` names: an architecture (models/architecture.ts) paired
 * with the task that trains it (tasks/task.ts). The trainer reaches both only through this file, so a new family takes
 * its own files and one line here.
 */
import { didYouMean, InputError } from "./errors.ts";
import type { Architecture, CommonConfig, ModelHead } from "./models/architecture.ts";
import { bert } from "./models/bert/bert.ts";
import { deepseekV3 } from "./models/deepseek-v3/deepseek-v3.ts";
import { dit } from "./models/dit/dit.ts";
import { gemma3 } from "./models/gemma3/gemma3.ts";
import { gpt2 } from "./models/gpt2/gpt2.ts";
import { llama } from "./models/llama.ts";
import { mixtral } from "./models/mixtral.ts";
import { qwenVl } from "./models/qwen-vl/qwen-vl.ts";
import { qwen3 } from "./models/qwen3.ts";
import { qwen3Moe } from "./models/qwen3-moe.ts";
import { t5 } from "./models/t5/t5.ts";
import { causalLm, causalLmWithoutRope } from "./tasks/causal-lm.ts";
import { diffusion } from "./tasks/diffusion.ts";
import type { Lengths } from "./tasks/generation.ts";
import { imageChat } from "./tasks/image-chat.ts";
import { maskedLm } from "./tasks/masked-lm.ts";
import { LANGUAGE_LOSSES, withOwnLoss } from "./tasks/own-loss.ts";
import { seq2seq } from "./tasks/seq2seq.ts";
import type { DataSettings, Task } from "./tasks/task.ts";
import { type Range, range, sum } from "./util/math.ts";

export interface Family {
  architecture: Architecture;
  task: Task;
  /** Only a user's family has these: the `model` fields that mean just what its definition makes of them. */
  ownFields?: readonly string[];
}

/** Every family, by its `model.type`. A plugin's `defineFamily` adds to these. */
export const FAMILIES = new Map<string, Family>();

addFamily("llama", llama, causalLm);
addFamily("mixtral", mixtral, causalLm);
addFamily("qwen3", qwen3, causalLm);
addFamily("qwen3-moe", qwen3Moe, causalLm);
addFamily("gemma3", gemma3, causalLm);
addFamily("gpt2", gpt2, causalLmWithoutRope);
addFamily("deepseek-v3", deepseekV3, causalLm);
addFamily("dit", dit, diffusion);
addFamily("qwen-vl", qwenVl, imageChat);
addFamily("bert", bert, maskedLm);
addFamily("t5", t5, seq2seq);

/** Whether tracing this model runs code of the user's, which a rank has only if its thread has loaded that code. */
export function isUserDefined(model: CommonConfig): boolean {
  return familyOf(model.type).ownFields !== undefined || LANGUAGE_LOSSES.has(String(lossOf(model)));
}

/** A plugin's family may have taken the name of one of ours, so other tools' formats cannot go by the name alone. */
export function isBuiltIn({ type }: CommonConfig, types: Iterable<string>): boolean {
  return [...types].includes(type) && familyOf(type).ownFields === undefined;
}

/** The `model.type` of a recipe that gives none. */
export const DEFAULT_FAMILY = "llama";

/** The families that train/torchrun/train.py can continue, each with its name in messages. */
export const TORCHRUN_FAMILIES = new Map(Object.entries({ llama: "Llama", mixtral: "Mixtral", qwen3: "Qwen3" }));

/**
 * The types check that the task gives the batch that the architecture reads, and can use its head. They are then
 * forgotten, which is safe because the trainer only passes those values between the two, and never looks inside.
 */
export function addFamily<Config extends CommonConfig, Batch, Head extends ModelHead>(
  type: string,
  architecture: Architecture<Config, Batch, Head>,
  task: NoInfer<Task<Config, Batch, Head>>,
  ownFields?: readonly string[],
): void {
  FAMILIES.set(type, { architecture, task, ownFields } as Family);
}

export function familyOf(type: unknown): Family {
  return lookUp(FAMILIES, type);
}

export const architectureOf = ({ type }: CommonConfig): Architecture => familyOf(type).architecture;

export function taskOf(model: CommonConfig): Task {
  const [{ task }, loss] = [familyOf(model.type), lossOf(model)];
  return loss === undefined ? task : (withOwnLoss(task as never, loss) as Task);
}

/** The name of the loss that replaces a language model's cross-entropy, if one does. See tasks/own-loss.ts. */
function lossOf({ type, loss }: CommonConfig & { loss?: string }): string | undefined {
  return familyOf(type).ownFields?.includes("loss") ? undefined : loss;
}

/** The `model.type` and the architecture that read a config.json with this "model_type". */
export function familyOfHuggingFace(modelType: unknown): readonly [type: string, architecture: Architecture] {
  const readers = [...FAMILIES].flatMap(([type, { architecture }]) =>
    (architecture.huggingFace.modelTypes ?? [type]).map((name) => [name, [type, architecture] as const] as const),
  );
  return lookUp(new Map(readers), modelType);
}

function lookUp<Entry>(table: ReadonlyMap<string, Entry>, type: unknown): Entry {
  const name = typeof type === "string" ? type : String(JSON.stringify(type));
  const entry = table.get(name);
  if (entry) return entry;
  const advice = `${didYouMean(name, [...table.keys()])} If a plugin defines it, give --plugin FILE.`;
  throw new InputError(`The model type "${name}" is not implemented. ${advice}`, "model.type");
}

/** How many layers each of the model's stacks has, by the recipe field that sets it. */
export function stackSizes(config: CommonConfig): Record<string, number> {
  return architectureOf(config).stacks?.(config) ?? { "model.layers": config.layers };
}

/** Groups the layers into runs that are known to have the same shapes and costs, so that one can be traced for all. */
export function alikeLayers(config: CommonConfig): Range[] {
  const { layerKind } = architectureOf(config);
  const stacks = Object.values(stackSizes(config)).flatMap((size, stack) => Array<number>(size).fill(stack));
  const kinds = stacks.map((stack, layer) => `${stack} ${layerKind?.(config, layer)}`);
  const starts = range(kinds.length).filter((layer) => kinds[layer] !== kinds[layer - 1]);
  return starts.map((start, run) => ({ start, count: (starts[run + 1] ?? kinds.length) - start }));
}

export function depthOf(config: CommonConfig): number {
  return sum(Object.values(stackSizes(config)));
}

export function lengthsOf({ model, data }: { model: CommonConfig; data: DataSettings }): Lengths {
  return taskOf(model).data.lengths?.(data, model) ?? { positions: data.seqLength, sideLength: 0 };
}

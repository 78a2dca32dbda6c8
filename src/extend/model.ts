/**
 * `defineModel` turns a user's model into a family like any built-in one (see families.ts). Its blocks become the
 * layers of an architecture, and its inputs, data and loss become a task. So the trainer needs no case for it, and
 * checkpoints, precision, plans and sharding work as they do for a Llama.
 */
import { z } from "zod";
import type { Inputs } from "../data/samples.ts";
import { InputError } from "../errors.ts";
import { addFamily } from "../families.ts";
import { oneOf } from "../fields.ts";
import { isTensor, isWeight } from "../graph/operands.ts";
import type { Scope } from "../graph/scope.ts";
import type { ShardingTable } from "../graph/sharding.ts";
import type { Tensor } from "../graph/tensor.ts";
import type { Architecture, CommonConfig } from "../models/architecture.ts";
import { readOwnConfig, writeOwnConfig } from "../models/hugging-face/own-config.ts";
import { type TensorLike, tensorOf } from "../nn/values.ts";
import { type DataLoader, type LazyTensors, namedTensors, type Tensors } from "../tasks/own-data.ts";
import { type OwnBatch, ownModelTask } from "../tasks/own-model.ts";
import { mapValues } from "../util/objects.ts";
import { A_FUNCTION, checkDefinition, optional, type Rule } from "./definition.ts";
import { checkSplits, FIELDS, familyNames } from "./family.ts";
import { INPUTS } from "./inputs.ts";
import { withUserLine } from "./user-line.ts";

/** Declares its weights, and returns its forward pass. That is given the inputs, and what the block before returned. */
export type Block = (scope: Scope) => (tensors: Tensors) => Results;

type Results = Record<string, TensorLike>;

export interface ModelDefinition<Config> {
  /** Its `model.type`. */
  name: string;
  /** Its recipe fields under `model`, each from `field`. */
  fields?: { [Name in keyof Config]: z.ZodType<Config[Name]> };
  /** One sample's inputs, each from `floats` or `integers`. */
  inputs: Inputs;
  /** The blocks run in order, like `nn.Sequential`. A pipeline cuts the model between two of them. */
  blocks: readonly Block[] | ((config: NoInfer<Config>) => readonly Block[]);
  /** One number, which is a mean over the batch. It is given the inputs, and what the last block returned. */
  loss(tensors: Tensors, config: NoInfer<Config>): Tensor;
  data: DataLoader<NoInfer<Config>>;
  /** How tensor parallelism cuts each linear layer, by the last part of its name. Any other weight is replicated. */
  splits?: ShardingTable["splits"];
}

const BLOCKS: Rule = [
  "a list of functions, or a function of the config that gives one",
  (value) => typeof value === "function" || isListOfFunctions(value),
];

/** Adds a `model.type`. */
export function defineModel<Own = unknown>(definition: ModelDefinition<Own>): void {
  checkDefinition("model", definition, familyNames(), {
    fields: optional(FIELDS),
    inputs: INPUTS,
    blocks: BLOCKS,
    loss: A_FUNCTION,
    data: A_FUNCTION,
    splits: optional(["an object", (value) => value instanceof Object]),
  });
  const { name, fields = {}, inputs, data, loss, splits = {} } = definition;
  const clash = ["type", "from"].find((key) => key in fields);
  if (clash) throw new InputError(`The model "${name}" has model.${clash} already. Choose another name for its field.`);
  checkSplits(name, splits);
  addFamily(name, architectureOf(definition), ownModelTask(inputs, data, withUserLine(loss)), Object.keys(fields));
}

/** A block may return parameters too. Anything that is no record of tensors is refused where the block is run. */
function resultsOf(result: Results, inputs: LazyTensors): Tensors {
  if (!(result instanceof Object) || isTensor(result)) return result as Tensors;
  return mapValues(result, (value, name) => {
    if (Object.hasOwn(inputs, name) && value !== inputs[name]()) {
      throw new InputError(
        `A block returns "${name}", which would hide the input of that name. Call it something else.`,
      );
    }
    return isWeight(value) || isTensor(value) ? tensorOf("A block's result", value) : value;
  });
}

function isListOfFunctions(value: unknown): boolean {
  return Array.isArray(value) && value.length > 0 && value.every((item) => typeof item === "function");
}

function architectureOf<Own>(definition: ModelDefinition<Own>): Architecture<CommonConfig & Own, OwnBatch<Own>> {
  const { name, blocks, splits = {} } = definition;
  const fields = z.object({ ...definition.fields, type: oneOf(name) });
  const blocksOf = (config: Own): readonly Block[] => {
    const list = typeof blocks === "function" ? blocks(config) : blocks;
    if (isListOfFunctions(list)) return list;
    throw new InputError(`The model "${name}" needs "blocks" to give a list of functions.`);
  };
  return {
    fields,
    complete: (given) => fields.parse(given) as CommonConfig & Own,
    stacks: (config) => ({ "the number of blocks": blocksOf(config).length }),
    layerKind: (_, index) => index,
    input: () => () => ({}),
    layer(scope, config, index) {
      const forward = withUserLine(blocksOf(config)[index])(scope);
      if (typeof forward === "function")
        return (activations, { inputs }) => resultsOf(forward(namedTensors(activations, inputs)), inputs);
      throw new InputError(`Block ${index} of the model "${name}" must declare its weights, and return a function.`);
    },
    head: (scope) => ({ scope, predict: Object.values }),
    loraTargets: "all-linear",
    sharding: () => ({
      splits,
      sharedByEnds: [],
      equalUnderTp: {},
      unevenUnderTp: {},
      experts: 0,
      refusesCp: "a model from defineModel has no sequence that the trainer knows of",
    }),
    huggingFace: { readConfig: (json) => ({ model: readOwnConfig(json) }), writeConfig: writeOwnConfig },
  };
}

/**
 * `defineModel` turns a user's model into a family like any built-in one (see families.ts). Its blocks become the
 * layers of an architecture, and its inputs, data and loss become a task. So the trainer needs no case for it, and
 * checkpoints, precision, plans and sharding work as they do for a Llama.
 */
import { z } from "zod";
import { firstVisits } from "../data/batch.ts";
import { type Inputs, openSamples, type SampleArrays } from "../data/samples.ts";
import { InputError } from "../errors.ts";
import { addFamily } from "../families.ts";
import { oneOf, real, text } from "../fields.ts";
import { isTensor } from "../graph/operands.ts";
import type { Scope } from "../graph/scope.ts";
import type { ShardingTable } from "../graph/sharding.ts";
import type { Tensor } from "../graph/tensor.ts";
import type { Architecture, BatchShape, CommonConfig, ModelHead } from "../models/architecture.ts";
import { readOwnConfig, writeOwnConfig } from "../models/hugging-face/own-config.ts";
import {
  asRowFields,
  type DataLoader,
  inputTensors,
  type LazyTensors,
  NO_PATH,
  namedTensors,
  openOwnData,
  type Tensors,
} from "../tasks/own-data.ts";
import { trainOn } from "../tasks/own-loss.ts";
import type { PredictionPass, Task } from "../tasks/task.ts";
import { mapValues } from "../util/objects.ts";
import { A_FUNCTION, checkDefinition, optional, type Rule } from "./definition.ts";
import { checkSplits, FIELDS, familyNames } from "./family.ts";
import { INPUTS } from "./inputs.ts";
import { withUserLine } from "./user-line.ts";

/** Declares its weights, and returns its forward pass. That is given the inputs, and what the block before returned. */
export type Block = (scope: Scope) => (tensors: Tensors) => Tensors;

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

interface OwnBatch<Config> {
  config: Config;
  shape: BatchShape;
  inputs: LazyTensors;
}

const BLOCKS: Rule = [
  "a list of functions, or a function of the config that gives one",
  (value) => typeof value === "function" || isListOfFunctions(value),
];

/** A sample is not a sequence, so the trainer sees it as one token. */
const DATA_FIELDS = z.object({
  path: text("the path that the model's data function is given").default(NO_PATH),
  seqLength: real("1, since the model's inputs give a sample's shape", (value) => value === 1).default(1),
});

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
  const { name, fields = {}, splits = {} } = definition;
  const clash = ["type", "from"].find((key) => key in fields);
  if (clash) throw new InputError(`The model "${name}" has model.${clash} already. Choose another name for its field.`);
  checkSplits(name, splits);
  addFamily(name, architectureOf(definition), taskOf(definition), Object.keys(fields));
}

/** A block may return its own argument, which answers for every name. Anything that is no record is refused later. */
function plain(result: Tensors): Tensors {
  return result instanceof Object && !isTensor(result) ? { ...result } : result;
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
    layersMayDiffer: true,
    input: () => () => ({}),
    layer(scope, config, index) {
      const forward = withUserLine(blocksOf(config)[index])(scope);
      if (typeof forward === "function")
        return (activations, { inputs }) => plain(forward(namedTensors(activations, inputs)));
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

function taskOf<Own>({ inputs, loss, data }: ModelDefinition<Own>): Task<CommonConfig & Own, OwnBatch<Own>, ModelHead> {
  return {
    data: { fields: DATA_FIELDS, isSettled: () => true, open: (request) => openOwnData(request, inputs, data) },
    inputs: (config, shape) => ({ config, shape, inputs: inputTensors(inputs, shape.sequences) }),
    loss({ scope }, activations, batch) {
      trainOn(scope, withUserLine(loss)(namedTensors(activations, batch.inputs), batch.config), batch.shape);
    },
    lossUnit: "",
    prediction: {
      passes: (_, given, microBatch) => passesOf(inputs, given, microBatch),
      outputs: (_, stages) => ({
        byName: mapValues(Object.assign({}, ...stages) as Tensors, (tensor) => () => tensor),
        usual: Object.keys(stages[stages.length - 1]),
      }),
    },
  };
}

/** Only the inputs that are given are read, since a prediction needs no label. The last sample fills the last batch. */
async function* passesOf(inputs: Inputs, given: SampleArrays, sequences: number): AsyncIterable<PredictionPass> {
  const present = Object.entries(inputs).filter(([name]) => name in Object(given));
  const isMisnamed = present.length === 0 || present.length < Object.keys(given).length;
  const samples = openSamples("The batch", isMisnamed ? inputs : Object.fromEntries(present), given);
  for (let first = 0; first < samples.size; first += sequences) {
    const visits = firstVisits(sequences, first).map(({ index, epoch }) => ({
      index: Math.min(index, samples.size - 1),
      epoch,
    }));
    const batch = { fields: {}, rowFields: asRowFields(await samples.collate(visits)), targetCount: 0 };
    yield { batch, sequences, length: 1, sideLength: 0, samples: Math.min(sequences, samples.size - first) };
  }
}

/** The task of a model from `defineModel`: the user's inputs, samples and loss, and `predict` on the same inputs. */
import { z } from "zod";
import { firstVisits } from "../data/batch.ts";
import { type Inputs, openSamples, type SampleArrays } from "../data/samples.ts";
import { real, text } from "../fields.ts";
import type { Tensor } from "../graph/tensor.ts";
import type { BatchShape, CommonConfig } from "../models/architecture.ts";
import { mapValues } from "../util/objects.ts";
import {
  asRowFields,
  type DataLoader,
  inputTensors,
  type LazyTensors,
  NO_PATH,
  namedTensors,
  openOwnData,
  type Tensors,
} from "./own-data.ts";
import { trainOn } from "./own-loss.ts";
import type { PredictionPass, Task } from "./task.ts";

export interface OwnBatch<Config> {
  config: Config;
  shape: BatchShape;
  inputs: LazyTensors;
}

/** A sample is not a sequence, so the trainer sees it as one token. */
const DATA_FIELDS = z.object({
  path: text("the path that the model's data function is given").default(NO_PATH),
  seqLength: real("1, since the model's inputs give a sample's shape", (value) => value === 1).default(1),
});

export function ownModelTask<Own>(
  inputs: Inputs,
  data: DataLoader<Own>,
  loss: (tensors: Tensors, config: Own) => Tensor,
): Task<CommonConfig & Own, OwnBatch<Own>> {
  return {
    data: { fields: DATA_FIELDS, isSettled: () => true, open: (request) => openOwnData(request, inputs, data) },
    inputs: (config, shape) => ({ config, shape, inputs: inputTensors(inputs, shape.sequences) }),
    loss({ scope }, activations, batch) {
      trainOn(scope, loss(namedTensors(activations, batch.inputs), batch.config), batch.shape);
    },
    lossUnit: "",
    prediction: {
      passes: (_, given, microBatch) => passesOf(inputs, given, microBatch),
      outputs: (_, stages, { shape }) => ({
        byName: mapValues(Object.assign({}, ...stages) as Tensors, (tensor) => () => tensor),
        // A figure for the whole batch, such as a penalty, is no prediction.
        usual: Object.entries(stages[stages.length - 1]).flatMap(([name, x]) =>
          x.shape[0] === shape.sequences ? name : [],
        ),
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

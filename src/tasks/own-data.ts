/** The data of a model or a loss that a user has defined: its samples on the host, and its tensors on a rank. */
import type { Batch, Rows, Visit } from "../data/batch.ts";
import { type Inputs, openSamples, type SampleArrays, type SampleFunction, type Samples } from "../data/samples.ts";
import { splitScattered } from "../data/split.ts";
import { didYouMean, InputError } from "../errors.ts";
import { rowsOf, type Tensor, view, widthOf } from "../graph/tensor.ts";
import { input, oncePerTrace } from "../graph/trace.ts";
import { asIds } from "../nn/values.ts";
import { hexDigest } from "../util/bytes.ts";
import { range } from "../util/math.ts";
import type { DataRequest, TrainingData } from "./task.ts";

/** The `data.path` of a run whose data needs none. */
export const NO_PATH = "builtin:own-data";
const DEFAULT_SPLIT = "99,1,0";

export interface OwnData {
  train: SampleArrays | SampleFunction;
  /** Without this, `data.split` holds some of `train` out. */
  validation?: SampleArrays | SampleFunction;
}

/** It is called once for each run, and never by a rank. `path` is the recipe's `data.path`, if it has one. */
export type DataLoader<Config> = (request: { path?: string; config: Config }) => OwnData | Promise<OwnData>;

/** The name of a user's input among a batch's fields, where it must not meet one of the trainer's own. */
export function fieldOf(name: string): string {
  return `the input "${name}"`;
}

export function asRowFields(arrays: Record<string, Float32Array>): Record<string, Float32Array> {
  return Object.fromEntries(Object.entries(arrays).map(([name, values]) => [fieldOf(name), values]));
}

/** `fieldsOf` gives any fields that the model needs for each token. */
export async function openOwnData<Config>(
  { model: config, data, trains, isGiven }: DataRequest<Config>,
  inputs: Inputs,
  load: DataLoader<Config>,
  fieldsOf = (_: Record<string, Float32Array>): Batch["fields"] => ({}),
): Promise<TrainingData> {
  const path = isGiven("data.path") ? data.path : NO_PATH;
  const { train, validation, ...rest } = { ...(await load({ path: path === NO_PATH ? undefined : path, config })) };
  if (!train || Object.keys(rest).length > 0) {
    throw new InputError('The function "data" must give { train } or { train, validation }.');
  }
  if (validation && trains && data.split !== DEFAULT_SPLIT) {
    throw new InputError(
      "data.split does nothing, since the data has its own validation samples. Leave it out.",
      "data.split",
    );
  }
  const all = openSamples("The training data", inputs, train);
  const heldOut = validation && openSamples("The validation data", inputs, validation);
  const split = heldOut
    ? { train: range(all.size), validation: range(heldOut.size) }
    : splitScattered(range(all.size), data.split);

  const batchOf = async (samples: Samples, visits: readonly Visit[], targetCount: number): Promise<Batch> => {
    const arrays = await samples.collate(visits);
    return { fields: fieldsOf(arrays), rowFields: asRowFields(arrays), targetCount };
  };
  const trainingRows: Rows = {
    size: split.train.length,
    batch: (visits) =>
      batchOf(
        all,
        visits.map(({ index, epoch }) => ({ index: split.train[index], epoch })),
        visits.length,
      ),
  };
  const groups = evenGroups(split.validation, data.globalBatch);
  const validationRows: Rows = {
    size: groups.length * data.globalBatch,
    batch([{ index }]) {
      const group = groups[index / data.globalBatch];
      const visits = range(data.globalBatch).map((row) => ({ index: group[row % group.length], epoch: 0 }));
      return batchOf(heldOut ?? all, visits, group.length);
    },
  };
  const hashes = String([await all.fingerprint(), await heldOut?.fingerprint()]);
  return {
    train: trainingRows,
    validation: validationRows,
    fingerprint: `sha256:${await hexDigest(new TextEncoder().encode(hashes))}`,
    notes: [`The data has ${split.train.length} sample(s) to train on, and ${split.validation.length} for validation.`],
    warnings: [],
    settled: { data: { path } },
  };
}

/**
 * Cuts the validation samples into batches. A user's loss is a mean, from which padding could not be left out. So the
 * last few samples go in groups whose sizes divide the batch, and each group is repeated to fill one.
 */
function evenGroups(indices: readonly number[], batch: number): number[][] {
  const groups: number[][] = [];
  for (let start = 0, size = batch; start < indices.length; start += size) {
    while (size > indices.length - start || batch % size !== 0) size--;
    groups.push(indices.slice(start, start + size));
  }
  return groups;
}

export type Tensors = Record<string, Tensor>;

/** Makes each tensor only if it is asked for. */
export type LazyTensors = Record<string, () => Tensor>;

/** Each input as [samples, ...its shape]. A pipeline stage uploads only those that it reads. */
export function inputTensors(inputs: Inputs, samples: number): LazyTensors {
  const upload = (name: string): Tensor => {
    const { shape: ofSample, limit } = inputs[name];
    const shape = [samples, ...ofSample];
    const x = view(input(fieldOf(name), [rowsOf({ shape }), widthOf({ shape })], "f32"), shape);
    return limit === undefined ? x : asIds(x, limit);
  };
  return Object.fromEntries(
    Object.keys(inputs).map((name) => [name, () => oncePerTrace(fieldOf(name), () => upload(name))]),
  );
}

/** The one argument of a user's block or loss. It has `tensors` as its own keys, and answers for the `others` too. */
export function namedTensors(tensors: Tensors, others: LazyTensors): Tensors {
  return new Proxy(tensors, {
    get(_, name) {
      if (typeof name !== "string" || name in tensors) return Reflect.get(tensors, name);
      if (name in others) return others[name]();
      const known = Object.keys({ ...tensors, ...others });
      const hint = didYouMean(name, known, `There are only ${known.join(", ")}.`);
      throw new InputError(`"${name}" is neither an input nor a result of the block before. ${hint}`);
    },
  });
}

/**
 * A user's own samples, from arrays or from a function, like PyTorch's `TensorDataset` and `Dataset`. Each sample has
 * the same named inputs, each of a fixed shape. Every value is checked here on the host, since a GPU cannot throw.
 */
import { didYouMean, InputError } from "../errors.ts";
import type { Shape } from "../graph/tensor.ts";
import { bytesOf, hexDigest } from "../util/bytes.ts";
import { product } from "../util/math.ts";
import type { Visit } from "./batch.ts";

/** One input of one sample. With a `limit`, its values are ids: whole numbers from 0 up to, but not including, that. */
export interface Input {
  shape: Shape;
  limit?: number;
}

export type Inputs = Readonly<Record<string, Input>>;

/** A typed array, or lists of numbers or of typed arrays to any depth. The values are read in row-major order. */
export type Numbers = number | ArrayLike<number> | readonly Numbers[];

/** For each input, the values of all the samples, one sample after another. */
export type SampleArrays = Record<string, Numbers>;

export interface SampleFunction {
  size: number;
  /** Gives one sample's inputs. To make a run repeat, draw any augmentation from the index and the epoch. */
  sample(index: number, epoch: number): SampleArrays | Promise<SampleArrays>;
}

export interface Samples {
  size: number;
  /** For each input, the values of these samples. */
  collate(visits: readonly Visit[]): Promise<Record<string, Float32Array>>;
  /** A hash of the arrays. Of a function, only the size is known. */
  fingerprint(): Promise<string>;
}

/** `what` names the samples in messages, such as "The training data". */
export function openSamples(what: string, inputs: Inputs, given: SampleArrays | SampleFunction): Samples {
  if (typeof given?.sample === "function") return fromFunction(what, inputs, given as SampleFunction);
  const { size, arrays } = readArrays(what, inputs, given as SampleArrays);
  return {
    size,
    collate: async (visits) =>
      stacked(
        inputs,
        visits.map(({ index }) => ({ arrays, index })),
      ),
    fingerprint: async () =>
      String(await Promise.all(Object.values(arrays).map((values) => hexDigest(bytesOf(values))))),
  };
}

function fromFunction(what: string, inputs: Inputs, source: SampleFunction): Samples {
  const { size } = source;
  if (!(Number.isInteger(size) && size > 0)) throw new InputError(`${what} needs "size" to be a whole number above 0.`);
  const read = async ({ index, epoch }: Visit): Promise<Place> => {
    const name = `${what}, at sample ${index},`;
    const { size: count, arrays } = readArrays(name, inputs, await source.sample(index, epoch));
    if (count !== 1) throw new InputError(`${name} has the values of ${count} samples. Give those of one.`);
    // The function may fill the same array again for its next sample.
    return {
      arrays: Object.fromEntries(Object.entries(arrays).map(([key, values]) => [key, values.slice()])),
      index: 0,
    };
  };
  return {
    size,
    async collate(visits) {
      const places: Place[] = [];
      for (const visit of visits) places.push(await read(visit));
      return stacked(inputs, places);
    },
    fingerprint: async () => String(size),
  };
}

interface Place {
  arrays: Record<string, Float32Array>;
  index: number;
}

function stacked(inputs: Inputs, places: readonly Place[]): Record<string, Float32Array> {
  const stack = (name: string, width: number): Float32Array => {
    const values = new Float32Array(places.length * width);
    for (const [row, { arrays, index }] of places.entries()) {
      values.set(arrays[name].subarray(index * width, (index + 1) * width), row * width);
    }
    return values;
  };
  return Object.fromEntries(Object.entries(inputs).map(([name, { shape }]) => [name, stack(name, product(shape))]));
}

function readArrays(what: string, inputs: Inputs, given: SampleArrays): { size: number; arrays: Place["arrays"] } {
  const names = Object.keys(inputs);
  if (typeof given !== "object" || given === null || Array.isArray(given) || ArrayBuffer.isView(given)) {
    throw new InputError(`${what} must be an object with an array for each input, as in { ${names.join(", ")} }.`);
  }
  const stray = Object.keys(given).find((name) => !names.includes(name));
  if (stray)
    throw new InputError(`${what} has "${stray}", which is no input of the model. ${didYouMean(stray, names)}`);

  const arrays = names.map((name) =>
    readValues(`${what} has "${name}"`, inputs[name], given[name] ?? lacks(what, name)),
  );
  const sizes = arrays.map((values, at) => values.length / product(inputs[names[at]].shape));
  const odd = sizes.findIndex((size) => size !== sizes[0]);
  if (odd >= 0) {
    throw new InputError(`${what} has ${sizes[0]} sample(s) of "${names[0]}", but ${sizes[odd]} of "${names[odd]}".`);
  }
  return { size: sizes[0], arrays: Object.fromEntries(names.map((name, at) => [name, arrays[at]])) };
}

function lacks(what: string, name: string): never {
  throw new InputError(`${what} lacks the input "${name}".`);
}

/** Flattens and checks one input's values. `subject` starts each message. */
export function readValues(subject: string, { shape, limit }: Input, given: Numbers): Float32Array {
  const [values, width] = [flattened(subject, shape, given), product(shape)];
  if (values.length === 0 || values.length % width !== 0) {
    throw new InputError(
      `${subject} with ${values.length} value(s), but each sample needs ${width}, for [${shape.join(", ")}].`,
    );
  }
  const isValid = (value: number): boolean =>
    limit === undefined ? Number.isFinite(Math.fround(value)) : Number.isInteger(value) && value >= 0 && value < limit;
  for (let at = 0; at < values.length; at++) {
    if (typeof values[at] === "number" && isValid(values[at])) continue;
    const wanted = limit === undefined ? "a finite number" : `a whole number from 0 to ${limit - 1}`;
    const found = typeof values[at] === "number" ? values[at] : `a value of the type ${typeof values[at]}`;
    throw new InputError(`${subject} with ${found} at index ${at}, but each value must be ${wanted}.`);
  }
  return values instanceof Float32Array ? values : Float32Array.from(values);
}

/** Lists of unequal lengths are refused, since joining them would shift values from one sample into the next. */
function flattened(subject: string, shape: Shape, given: Numbers): ArrayLike<number> {
  if (ArrayBuffer.isView(given)) return given as ArrayLike<number>;
  if (!Array.isArray(given)) return [given as number];
  if (given.every((item) => typeof item !== "object")) return given;
  const parts = given.map((item) => flattened(subject, shape, item));
  if (parts[0].length % (shape.at(-1) ?? 1) !== 0) {
    throw new InputError(`${subject} with lists of ${parts[0].length} values, but a sample is [${shape.join(", ")}].`);
  }
  const other = parts.find(({ length }) => length !== parts[0].length);
  if (other)
    throw new InputError(
      `${subject} with lists of ${parts[0].length} and ${other.length} values. Pad them to one length.`,
    );
  return parts.flatMap((part) => Array.from(part));
}

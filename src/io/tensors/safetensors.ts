// Weights are read and written one tensor at a time, so a file may be larger than any one buffer.

import { InputError } from "../../errors.ts";
import type { Store } from "../store/store.ts";
import { encodeValues } from "./dtypes.ts";
import { FLOAT_FORMATS } from "./float-formats.ts";
import { elementCount, encodeHeader, readHeader, type TensorInfo, type TensorToWrite } from "./safetensors-header.ts";

export type { TensorInfo };

export interface TensorSource {
  /** The file to name in messages. */
  readonly path: string;
  readonly shapes: ReadonlyMap<string, readonly number[]>;
  /** The tensor's values as f32, in row-major order. */
  read(name: string): Promise<Float32Array>;
}

export async function openSafetensors(store: Store, path: string): Promise<TensorSource> {
  const stored = await readHeader(store, path);
  const byName = new Map(stored.map((tensor) => [tensor.name, tensor]));
  return {
    path,
    shapes: new Map(stored.map(({ name, shape }) => [name, shape])),
    async read(name: string): Promise<Float32Array> {
      const tensor = byName.get(name);
      if (!tensor) throw new InputError(`${path} has no tensor "${name}".`);
      const format = FLOAT_FORMATS.get(tensor.dtype);
      if (!format) {
        throw new InputError(
          `${path}: tensor "${name}" is ${tensor.dtype}, but only ${[...FLOAT_FORMATS.keys()].join(", ")} can be ` +
            "read. Use a copy of the model that is not quantized.",
        );
      }
      // The store returns a buffer of its own, which is aligned even where the file's data is not.
      return format.widen((await store.read(path, tensor.range)).buffer);
    },
  };
}

/** `values` yields one array for each of `tensors`, in the same order. If it does not, no file is written. */
export async function writeSafetensors(
  store: Store,
  path: string,
  tensors: readonly TensorToWrite[],
  values: AsyncIterable<Float32Array>,
): Promise<void> {
  async function* chunks(): AsyncGenerator<Uint8Array> {
    yield encodeHeader(tensors);
    let written = 0;
    for await (const array of values) {
      if (written === tensors.length) throw new Error(`${path}: got more than the ${tensors.length} tensors listed.`);
      const { name, shape, storedAs = "f32" } = tensors[written++];
      if (array.length !== elementCount(shape)) {
        throw new Error(`${path}: tensor "${name}" has shape [${shape.join(", ")}], but got ${array.length} values.`);
      }
      yield encodeValues(name, array, storedAs);
    }
    if (written < tensors.length) throw new Error(`${path}: got no values for tensor "${tensors[written].name}".`);
  }
  await store.write(path, chunks());
}

/** The same, with each tensor read by its name when its turn comes. */
export function writeTensors(
  store: Store,
  path: string,
  tensors: readonly TensorToWrite[],
  read: TensorSource["read"],
): Promise<void> {
  async function* values(): AsyncGenerator<Float32Array> {
    for (const { name } of tensors) yield await read(name);
  }
  return writeSafetensors(store, path, tensors, values());
}

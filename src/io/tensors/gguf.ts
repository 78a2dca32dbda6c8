/**
 * Writes GGUF, the file format of llama.cpp. One file holds all that is needed to run a model:
 *
 *   "GGUF", version, counts │ metadata: key, type, value │ records: name, shape, type, offset │ the tensors' data
 *
 * Numbers are little-endian, and each tensor starts at a multiple of 32 bytes, so a reader can map the file into memory
 * and compute on it in place. The offsets follow from shapes and types alone. So the header is written first, and the
 * tensors then pass through one at a time.
 */
import { bytesOf, concatenate } from "../../util/bytes.ts";
import type { Store } from "../store/store.ts";
import { byteSize, type Dtype, encodeValues } from "./dtypes.ts";
import { elementCount, type TensorInfo } from "./safetensors-header.ts";

const VERSION = 3;
const ALIGNMENT = 32;
const VALUE_TYPES = { u32: 4, i32: 5, f32: 6, bool: 7, string: 8, array: 9 };
const TENSOR_TYPES: Record<Dtype, number> = { f32: 0, f16: 1, q8_0: 8, bf16: 30 };

/** llama.cpp insists on each key's type. A bare number is a u32, and `{ f32 }` is a float. */
export type GgufValue = string | boolean | number | { f32: number } | readonly string[] | Int32Array | Float32Array;

/** A key whose value is undefined is left out. */
export type GgufMetadata = Record<string, GgufValue | undefined>;

export interface GgufTensor extends TensorInfo {
  dtype: Dtype;
  /** The values in row-major order, in one or more pieces of whole rows. */
  pieces: readonly (() => Promise<Float32Array>)[];
}

export async function writeGguf(
  store: Store,
  path: string,
  metadata: GgufMetadata,
  tensors: readonly GgufTensor[],
): Promise<void> {
  async function* chunks(): AsyncGenerator<Uint8Array> {
    const header = encodeHeader(metadata, tensors);
    yield header;
    yield paddingAfter(header.length);
    for (const tensor of tensors) {
      let written = 0;
      for (const read of tensor.pieces) {
        const bytes = encodeValues(tensor.name, await read(), tensor.dtype);
        written += bytes.length;
        yield bytes;
      }
      if (written !== sizeOf(tensor)) throw new Error(`${path}: the values of "${tensor.name}" do not fit its shape.`);
      yield paddingAfter(written);
    }
  }
  await store.write(path, chunks());
}

function encodeHeader(metadata: GgufMetadata, tensors: readonly GgufTensor[]): Uint8Array {
  const entries = Object.entries(metadata).flatMap(([key, value]) =>
    value === undefined ? [] : concatenate([string(key), ...typedValue(value)]),
  );
  let offset = 0;
  const records = tensors.map((tensor) => {
    const { name, shape, dtype } = tensor;
    // GGUF lists the innermost dimension first, which is the reverse of PyTorch's order. The data is the same.
    const sizes = shape.toReversed().map(u64);
    const record = concatenate([string(name), u32(shape.length), ...sizes, u32(TENSOR_TYPES[dtype]), u64(offset)]);
    offset += sizeOf(tensor) + paddingAfter(sizeOf(tensor)).length;
    return record;
  });
  const counts = [u64(records.length), u64(entries.length)];
  return concatenate([utf8.encode("GGUF"), u32(VERSION), ...counts, ...entries, ...records]);
}

function typedValue(value: GgufValue): Uint8Array[] {
  if (typeof value === "string") return [u32(VALUE_TYPES.string), string(value)];
  if (typeof value === "boolean") return [u32(VALUE_TYPES.bool), Uint8Array.of(Number(value))];
  if (typeof value === "number") return [u32(VALUE_TYPES.u32), u32(value)];
  if ("f32" in value) return [u32(VALUE_TYPES.f32), bytesOf(Float32Array.of(value.f32))];
  const arrayOf = (type: number): Uint8Array[] => [u32(VALUE_TYPES.array), u32(type), u64(value.length)];
  if (value instanceof Int32Array) return [...arrayOf(VALUE_TYPES.i32), bytesOf(value)];
  if (value instanceof Float32Array) return [...arrayOf(VALUE_TYPES.f32), bytesOf(value)];
  return [...arrayOf(VALUE_TYPES.string), concatenate(value.map(string))];
}

const utf8 = new TextEncoder();
const u32 = (value: number): Uint8Array => bytesOf(Uint32Array.of(value));
const u64 = (value: number): Uint8Array => bytesOf(BigUint64Array.of(BigInt(value)));

function string(text: string): Uint8Array {
  const bytes = utf8.encode(text);
  return concatenate([u64(bytes.length), bytes]);
}

function sizeOf({ shape, dtype }: GgufTensor): number {
  return byteSize(elementCount(shape), dtype);
}

function paddingAfter(length: number): Uint8Array {
  return new Uint8Array((ALIGNMENT - (length % ALIGNMENT)) % ALIGNMENT);
}

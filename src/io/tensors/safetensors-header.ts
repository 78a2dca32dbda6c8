// A safetensors file is: the header's length as a little-endian u64, a JSON header, then the tensors back to back.
// Every number in the header is checked against the file's real size before anything is allocated from it.

import { z } from "zod";
import { InputError } from "../../errors.ts";
import { isRecord } from "../../util/objects.ts";
import type { ByteRange, Store } from "../store/store.ts";
import { fileSizeOf } from "../store/store-errors.ts";
import { byteSize, type FloatDtype } from "./dtypes.ts";
import { FLOAT_FORMATS } from "./float-formats.ts";

const LENGTH_BYTES = 8;
/** Room for over 100,000 tensors. The format allows 100 MB, but that much JSON can take gigabytes to parse. */
export const MAX_HEADER_BYTES = 2 ** 24;
const MAX_RANK = 32;
const METADATA_KEY = "__metadata__";

const count = z.int().nonnegative();
/** The rank is checked first, because zod keeps a report for every bad element. */
const shapeSchema = z.array(z.unknown()).max(MAX_RANK).pipe(z.array(count));
const entrySchema = z.object({ dtype: z.string(), shape: shapeSchema, data_offsets: z.tuple([count, count]) });

export interface TensorInfo {
  name: string;
  shape: readonly number[];
}

export interface TensorToWrite extends TensorInfo {
  /** By default "f32". */
  storedAs?: FloatDtype;
}

export interface StoredTensor extends TensorInfo {
  dtype: string;
  /** Counted from the start of the file. */
  range: ByteRange;
}

export function elementCount(shape: readonly number[]): number {
  return shape.reduce((product, size) => product * size, 1);
}

/** The file's tensors, in the order of their data. */
export async function readHeader(store: Store, path: string): Promise<StoredTensor[]> {
  const size = await fileSizeOf(store, path);

  const length = await readHeaderLength(store, path, size);
  const header = parseHeader(await store.read(path, { start: LENGTH_BYTES, length }), path);
  const dataStart = LENGTH_BYTES + length;
  const tensors = Object.entries(header)
    .filter(([name]) => name !== METADATA_KEY)
    .map(([name, entry]) => parseEntry(name, entry, dataStart, path))
    .sort((a, b) => a.range.start - b.range.start || a.range.length - b.range.length);

  let end = dataStart;
  for (const { name, range } of tensors) {
    if (range.start < end) throw damaged(path, `tensor "${name}" overlaps the one before it`);
    if (range.start > end) throw damaged(path, `there is a gap before tensor "${name}"`);
    end += range.length;
  }
  if (end !== size) throw damaged(path, `its header describes ${end} bytes, but the file has ${size}`);
  return tensors;
}

/** The bytes that precede these tensors when they are stored in this order. */
export function encodeHeader(tensors: readonly TensorToWrite[]): Uint8Array {
  // transformers refuses a file whose metadata names no framework.
  const entries = new Map<string, unknown>([[METADATA_KEY, { format: "pt" }]]);
  let offset = 0;
  for (const { name, shape, storedAs: dtype = "f32" } of tensors) {
    if (entries.has(name)) throw new Error(`The tensor name "${name}" is already taken.`);
    const end = offset + byteSize(elementCount(shape), dtype);
    entries.set(name, { dtype: dtype.toUpperCase(), shape, data_offsets: [offset, end] });
    offset = end;
  }
  const json = new TextEncoder().encode(JSON.stringify(Object.fromEntries(entries)));
  // Trailing spaces align the data to 8 bytes, for readers that map the file into memory.
  const length = Math.ceil(json.length / 8) * 8;
  const bytes = new Uint8Array(LENGTH_BYTES + length).fill(" ".charCodeAt(0));
  new DataView(bytes.buffer).setBigUint64(0, BigInt(length), true);
  bytes.set(json, LENGTH_BYTES);
  return bytes;
}

async function readHeaderLength(store: Store, path: string, fileSize: number): Promise<number> {
  if (fileSize < LENGTH_BYTES) throw damaged(path, `it has only ${fileSize} bytes`);
  const bytes = await store.read(path, { start: 0, length: LENGTH_BYTES });
  if (new TextDecoder().decode(bytes) === "version ") {
    throw new InputError(`${path} is a Git LFS pointer, not the weights. Run "git lfs pull" in its folder.`);
  }
  const length = new DataView(bytes.buffer).getBigUint64(0, true);
  const claim = `its header claims ${length} bytes`;
  if (length > MAX_HEADER_BYTES) throw damaged(path, `${claim}, over the limit of ${MAX_HEADER_BYTES}`);
  if (length > fileSize - LENGTH_BYTES) throw damaged(path, `${claim}, but the file has ${fileSize}`);
  return Number(length);
}

function parseHeader(bytes: Uint8Array, path: string): object {
  let header: unknown;
  try {
    header = JSON.parse(new TextDecoder("utf-8", { fatal: true }).decode(bytes));
  } catch {
    throw damaged(path, "its header is not JSON");
  }
  if (isRecord(header)) return header;
  throw damaged(path, "its header is not a JSON object");
}

function parseEntry(name: string, entry: unknown, dataStart: number, path: string): StoredTensor {
  const parsed = entrySchema.safeParse(entry);
  if (!parsed.success)
    throw damaged(path, `tensor "${name}" has no valid ${String(parsed.error.issues[0].path[0] ?? "entry")}`);
  const { dtype, shape, data_offsets: offsets } = parsed.data;
  const length = offsets[1] - offsets[0];
  if (length < 0) throw damaged(path, `tensor "${name}" ends before it starts`);
  // A tensor of another type is never read, so its size does not matter.
  const format = FLOAT_FORMATS.get(dtype);
  if (format && length !== elementCount(shape) * format.bytesPerValue) {
    throw damaged(path, `tensor "${name}" has ${length} bytes, which does not fit ${dtype} [${shape.join(", ")}]`);
  }
  return { name, dtype, shape, range: { start: dataStart + offsets[0], length } };
}

function damaged(path: string, cause: string): InputError {
  return new InputError(`${path} is not a valid safetensors file: ${cause}. Download or save it again.`);
}

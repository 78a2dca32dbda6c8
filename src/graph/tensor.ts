/**
 * Tensors as tracing sees them. Like a tensor on PyTorch's "meta" device, one has a shape and a type but no data. As in
 * PyTorch, a tensor is a view of a storage, and several tensors may share one storage.
 *
 * In memory a tensor is a matrix: its last dimension is the width, and all the others together count the rows. Kernels load four values at a time, which is called a quad, so each row is padded
 * with zeros to a whole number of quads. A tensor of shape [2, 6] takes four quads:
 *
 *   a b c d | e f 0 0
 *   g h i j | k l 0 0
 */
import { quadsIn } from "../kernels/kernel.ts";
import { STORAGE, type StoredType } from "../kernels/storage/formats.ts";
import { product, range } from "../util/math.ts";

export type DType = StoredType | "u32";

/**
 * The ops in ops/ take [length] or [rows, width], with batch, sequence and head dimensions folded into those two. The
 * ops of shardlab/nn take any number of dimensions, and [] is a scalar.
 */
export type Shape = readonly number[];

/**
 * Memory that will be given a buffer. State, such as a weight, lives as long as its rank does. Any other storage lives
 * only from its first use to its last (see memory.ts).
 */
export interface Storage {
  readonly name: string;
  readonly bytes: number;
  readonly isState: boolean;
  /** The first contents of state, if they are not zeros. */
  readonly initial?: () => ArrayBufferView;
}

/** A shape, a type and a place, but no data: using a tensor only records what to do later. */
export interface Tensor {
  readonly shape: Shape;
  readonly dtype: DType;
  readonly storage: Storage;
  /** Where the tensor starts in its storage, in bytes. */
  readonly offset: number;
  /** Only an fp8 tensor has a scaler. It holds the scale that the values were multiplied by. See ops/fp8.ts. */
  readonly scaler?: Tensor;
  /**
   * Only a quantized tensor has this. Its rows are whole blocks, so where tensor parallelism has cut a block, they begin
   * with this many columns that belong to another rank. See weights.ts.
   */
  readonly skippedColumns?: number;
}

/**
 * A tensor that the optimizer owns, like `nn.Parameter`. Its gradient is state too, which backward passes add to. Both
 * are functions because under FSDP the whole tensors exist only while a block runs.
 */
export interface Weight {
  readonly shape: Shape;
  /** The type of what is computed from it. Its value has that type too, unless it is quantized or in fp8. */
  readonly dtype: DType;
  /** Whether tensor parallelism cuts it or sums its gradient, as it must for any weight inside a block that it cuts. */
  readonly isInSplits?: boolean;
  value(): Tensor;
  gradient(): Tensor;
}

export function rowsOf({ shape }: { shape: Shape }): number {
  return product(shape.slice(0, -1));
}

export function widthOf({ shape }: { shape: Shape }): number {
  return shape.at(-1) ?? 1;
}

/** How many quads hold the tensor, with the padding of each row. */
export function quadsOf(tensor: { shape: Shape }): number {
  return rowsOf(tensor) * quadsIn(widthOf(tensor));
}

/** The type whose layout in memory the tensor has. Integers are laid out as f32 is. */
export function storedAs({ dtype = "f32" }: { dtype?: DType }): StoredType {
  return dtype === "u32" ? "f32" : dtype;
}

export function quadBytesOf(tensor: { dtype?: DType }): number {
  return STORAGE[storedAs(tensor)].quadBytes;
}

export function bytesOf(tensor: { shape: Shape; dtype?: DType }): number {
  return quadBytesOf(tensor) * quadsOf(tensor);
}

/** A tensor that keeps its contents between programs, such as weights, optimizer state, a KV cache or a table. */
export function state(name: string, shape: Shape, dtype: DType = "f32", initial?: () => ArrayBufferView): Tensor {
  return { shape, dtype, offset: 0, storage: { name, bytes: bytesOf({ shape, dtype }), isState: true, initial } };
}

/** The constants 0, 1, … count − 1. */
export function countingUp(count: number): Tensor {
  return state("a count", [count], "u32", () => Uint32Array.from(range(count)));
}

/**
 * The same memory under another shape, from element `start` on. A kernel can use a view only if it starts at a multiple
 * of 256 bytes, which is WebGPU's alignment for bindings.
 */
export function view(tensor: Tensor, shape: Shape, start = 0): Tensor {
  const part = { ...tensor, shape, offset: tensor.offset + (quadBytesOf(tensor) / 4) * start };
  if (part.offset + bytesOf(part) > tensor.storage.bytes) throw new Error(`A view runs past ${tensor.storage.name}.`);
  return part;
}

/** A view of some rows of a matrix, or of some elements of a vector. */
export function slice(tensor: Tensor, start: number, count: number): Tensor {
  if (tensor.shape.length === 1) return view(tensor, [count], start);
  return view(tensor, [count, widthOf(tensor)], start * 4 * quadsIn(widthOf(tensor)));
}

/** Pads dense rows, as the host and files hold them, to the whole quads that kernels expect. */
export function padRows(values: Float32Array, width: number): Float32Array {
  return repitch(values, width, 4 * quadsIn(width), width);
}

export function unpadRows(values: Float32Array, width: number): Float32Array {
  return repitch(values, 4 * quadsIn(width), width, width);
}

/** Copies rows of `width` values that start `from` elements apart to rows that start `to` elements apart. */
function repitch(values: Float32Array, from: number, to: number, width: number): Float32Array {
  if (from === to) return values;
  const rows = values.length / from;
  const result = new Float32Array(rows * to);
  for (let row = 0; row < rows; row++) result.set(values.subarray(row * from, row * from + width), row * to);
  return result;
}

/** What the ops of shardlab/nn take as operands, and the few things that all of them do with a tensor. */
import { InputError } from "../errors.ts";
import { addGradient, onBackward } from "../graph/autodiff.ts";
import { isTensor, isWeight, Operands } from "../graph/operands.ts";
import { padRows, quadsOf, type Shape, state, type Tensor, view, type Weight, widthOf } from "../graph/tensor.ts";
import { addTo, isStale, isTracing, launch } from "../graph/trace.ts";
import { copyKernel } from "../kernels/copy/kernel.ts";
import { product } from "../util/math.ts";

/** A weight may stand wherever a tensor does. */
export type TensorLike = Tensor | Weight;

/** The strided copy has four parameters for each dimension, and a kernel's parameters are limited. */
const MAX_DIMS = 8;

export function shapeText({ shape }: { shape: Shape }): string {
  return `[${shape.join(", ")}]`;
}

export function isSameShape(a: Shape, b: Shape): boolean {
  return String(a) === String(b);
}

/** The weights that tensor parallelism knows to be inside a block that it cuts, and what is made of those alone. */
export const inSplits = new WeakSet<Tensor>();

/** Stands in for infinity, which shader compilers may assume never occurs. */
export function finite(value: number): number {
  return Math.abs(value) === Number.POSITIVE_INFINITY ? Math.sign(value) * 1e30 : value;
}

/** PyTorch's functions have more options than ours, and JavaScript would drop those without a word. */
export function checkNoMore(op: string, surplus: readonly unknown[]): void {
  new Operands(op).require(surplus.length === 0, "no options", surplus[0]);
}

/** Checks an operand of `op`. A weight becomes a tensor whose gradient is added to the weight's own. */
export function tensorOf(op: string, given: TensorLike): Tensor {
  if (!isTracing()) throw new InputError(`${op} computes, so it belongs in the function that a block returns.`);
  if (!isWeight(given)) {
    new Operands(op).floats("its operand", given);
    if (!isStale(given)) return given;
    throw new InputError(
      `${op} was given a tensor that was kept in a variable from another pass or pipeline stage. ` +
        "Compute it at each call, or return it from the block that makes it.",
    );
  }
  const value = given.value();
  if (given.isInSplits) inSplits.add(value);
  onBackward([value], ([x]) => launch(copyKernel(quadsOf(x)), { x, y: addTo(given.gradient()) }));
  return value;
}

export function checkShape(op: string, shape: Shape): void {
  const isSize = (size: number): boolean => Number.isInteger(size) && size > 0;
  if (Array.isArray(shape) && shape.length <= MAX_DIMS && shape.every(isSize)) return;
  const given = JSON.stringify(shape);
  throw new InputError(`${op} needs a shape of up to ${MAX_DIMS} whole numbers above 0, but was given ${given}.`);
}

/** The number of a dimension of x. As in PyTorch, −1 is the last. */
export function dimOf(op: string, x: Tensor, dim: number): number {
  const dims = x.shape.length;
  const wanted =
    dims > 0 ? `a dimension of ${shapeText(x)}, from ${-dims} to ${dims - 1}` : "no dimension for a scalar";
  new Operands(op).require(Number.isInteger(dim) && -dims <= dim && dim < dims, wanted, dim);
  return (dim + dims) % dims;
}

/** The same memory under a shape that has the same layout. It costs nothing in either pass. */
export function viewAs(x: Tensor, shape: Shape): Tensor {
  if (isSameShape(x.shape, shape)) return x;
  const y = view(x, shape);
  onBackward([y], ([dY]) => addGradient(x, () => view(dY, x.shape)));
  return likeIds(x, y);
}

/** A constant with these values in row-major order, like `torch.tensor(values).reshape(shape)`. */
export function tensor(values: ArrayLike<number>, shape: Shape = [values?.length]): Tensor {
  const dense = Float32Array.from(Array.from(values ?? [], finite));
  const check = new Operands("tensor");
  check.require(
    dense.length > 0 && dense.every(Number.isFinite),
    "a flat list of numbers, with no NaN, and then its shape",
    values,
  );
  checkShape("tensor", shape);
  check.require(dense.length === product(shape), `${product(shape)} values for ${shapeText({ shape })}`, dense.length);
  const constant = state("a constant", shape, "f32", () => padRows(dense, widthOf({ shape })));
  const isIds = dense.every((value) => Number.isInteger(value) && value >= 0);
  return isIds ? asIds(constant, dense.reduce((most, value) => Math.max(most, value)) + 1) : constant;
}

/**
 * Ids, such as labels and tokens, are held as f32, so that every op takes them. A GPU cannot throw, so an id that is out
 * of range would go unnoticed there. Instead the host checks each input against its declared limit, this map follows
 * that limit through the ops that only move values, and an op that indexes compares the limit with its table's size.
 */
const idLimits = new WeakMap<Tensor, number>();

/** Records that every value is a whole number from 0 to `limit` − 1. */
export function asIds(x: Tensor, limit: number): Tensor {
  idLimits.set(x, limit);
  return x;
}

/** Passes the limit on to `to`, which holds only values of the tensors `from`. */
export function likeIds(from: Tensor | readonly Tensor[], to: Tensor): Tensor {
  const limit = Math.max(...[from].flat().map((x) => idLimits.get(x) ?? Number.POSITIVE_INFINITY));
  return Number.isFinite(limit) ? asIds(to, limit) : to;
}

/** Refuses ids that are not known to be below `size`. `within` names what they index. */
export function checkIds(op: string, ids: Tensor, size: number, within: string): void {
  const limit = isTensor(ids) ? idLimits.get(ids) : undefined;
  const wanted =
    "ids: an input that integers(...) declares or a tensor(...) of whole numbers, perhaps sliced or reshaped";
  new Operands(op).require(limit !== undefined, wanted, ids);
  if (Number(limit) <= size) return;
  throw new InputError(`${op} was given ids ${shapeText(ids)} that go up to ${Number(limit) - 1}, but ${within}.`);
}

/**
 * Ops that rearrange values and change none. The gradient of each is the opposite rearrangement. One that leaves every
 * value where it lies in memory is free, and any other is a strided copy (see kernels/copy/strided.ts).
 */
import { InputError } from "../errors.ts";
import { addGradient, onBackward } from "../graph/autodiff.ts";
import { Operands } from "../graph/operands.ts";
import { checkWholeRows } from "../graph/shards.ts";
import { rowsOf, type Shape, type Tensor, widthOf } from "../graph/tensor.ts";
import { addTo, type Destination, empty, emptyLike, launch } from "../graph/trace.ts";
import { stridedCopyKernel } from "../kernels/copy/strided.ts";
import { gatherGradientKernel, gatherKernel } from "../kernels/gather/kernel.ts";
import { LOOP_BUDGET } from "../kernels/kernel.ts";
import { product, range } from "../util/math.ts";
import {
  checkIds,
  checkShape,
  dimOf,
  isSameShape,
  likeIds,
  shapeText,
  type TensorLike,
  tensorOf,
  viewAs,
} from "./values.ts";

/** How many elements apart the neighbours along each dimension are, when they are numbered in order. */
function stridesOf(shape: Shape): number[] {
  return shape.map((_, dim) => product(shape.slice(dim + 1)));
}

/** Traces y = x read with these strides from `offset` on, and gives it the gradient that `backward` makes. */
function strided(x: Tensor, shape: Shape, strides: Shape, offset: number, backward: (dY: Tensor) => Tensor): Tensor {
  const y = emptyLike("a rearranged tensor", x, shape);
  const dims = shape.map((size, dim) => ({ size, stride: strides[dim], window: { start: 0, count: size } }));
  launch(stridedCopyKernel({ dims, offset, sourceWidth: widthOf(x) }), { x, y });
  onBackward([y], ([dY]) => addGradient(x, () => backward(dY)));
  return likeIds(x, y);
}

/** Writes x into a tensor of this `shape`, from `start` on along `dim`, with zeros around it. */
function place(x: Tensor, y: Destination, shape: Shape, dim: number, start: number): void {
  const dims = stridesOf(x.shape).map((stride, at) => ({
    size: shape[at],
    stride,
    window: { start: at === dim ? start : 0, count: x.shape[at] },
  }));
  launch(stridedCopyKernel({ dims, offset: 0, sourceWidth: widthOf(x) }), { x, y });
}

/** The same values in the same order, under another shape. One size may be −1, which stands for what is left. */
export function reshape(x: TensorLike, shape: Shape): Tensor {
  const input = tensorOf("reshape", x);
  const free = Array.isArray(shape) ? shape.indexOf(-1) : -1;
  checkShape("reshape", free < 0 ? shape : shape.with(free, 1));
  const count = product(input.shape);
  const sizes = free < 0 ? shape : shape.with(free, Math.floor(count / -product(shape)));
  if (product(sizes) !== count) {
    throw new InputError(
      `reshape cannot turn ${shapeText(input)}, which has ${count} values, into ${shapeText({ shape })}.`,
    );
  }
  const widths = [widthOf(input), widthOf({ shape: sizes })];
  if (widths[0] === widths[1] || widths.every((width) => width % 4 === 0)) return viewAs(input, sizes);
  return strided(input, sizes, stridesOf(sizes), 0, (dY) => reshape(dY, input.shape));
}

/** Dimension d of the result is dimension `order[d]` of x. */
export function permute(x: Tensor, order: readonly number[]): Tensor {
  const shape = order.map((dim) => x.shape[dim]);
  // Moving a dimension of size 1 changes no value's place in the order.
  const moving = order.filter((dim) => x.shape[dim] > 1);
  if (moving.every((dim, at) => at === 0 || dim > moving[at - 1])) return reshape(x, shape);
  const [strides, inverse] = [stridesOf(x.shape), order.map((_, dim) => order.indexOf(dim))];
  return strided(
    x,
    shape,
    order.map((dim) => strides[dim]),
    0,
    (dY) => permute(dY, inverse),
  );
}

/** Swaps two dimensions, which by default are the last two. */
export function transpose(x: TensorLike, dim0 = -2, dim1 = -1): Tensor {
  const input = tensorOf("transpose", x);
  const [a, b] = [dimOf("transpose", input, dim0), dimOf("transpose", input, dim1)];
  return permute(input, range(input.shape.length).with(a, b).with(b, a));
}

/** `x[start:end]` along `dim`. As in Python, a negative index counts from the end, and the default `end` is the end. */
export function slice(x: TensorLike, dim: number, start: number, end?: number): Tensor {
  const input = tensorOf("slice", x);
  const along = dimOf("slice", input, dim);
  const size = input.shape[along];
  if (along === input.shape.length - 1) checkWholeRows("slice", input);
  const [first, past] = [start, end ?? size].map((index) => (index < 0 ? index + size : index));
  if (!(Number.isInteger(first) && Number.isInteger(past) && first >= 0 && first < past && past <= size)) {
    throw new InputError(`slice cannot take ${start}:${end ?? ""} along dimension ${dim} of ${shapeText(input)}.`);
  }
  if (past - first === size) return input;
  const strides = stridesOf(input.shape);
  return strided(input, input.shape.with(along, past - first), strides, first * strides[along], (dY) => {
    const dX = emptyLike("a slice's gradient", input);
    place(dY, dX, input.shape, along, first);
    return dX;
  });
}

/** Joins tensors along `dim`, like `torch.cat`. All their other sizes must agree. */
export function concat(tensors: readonly TensorLike[], dim = 0): Tensor {
  new Operands("concat").require(Array.isArray(tensors) && tensors.length > 0, "a list of tensors", tensors);
  const parts = tensors.map((x) => tensorOf("concat", x));
  const [first] = parts;
  const along = dimOf("concat", first, dim);
  const other = parts.find(({ shape }) => !isSameShape(shape, first.shape.with(along, shape[along])));
  if (other) {
    throw new InputError(
      `concat cannot join ${shapeText(first)} and ${shapeText(other)} along dimension ${dim}. Their other sizes must agree.`,
    );
  }
  return joined(parts, along);
}

/** Each launch writes the whole result. Joining halves keeps that work small when there are many parts. */
function joined(parts: readonly Tensor[], dim: number): Tensor {
  if (parts.length === 1) return parts[0];
  const half = Math.ceil(parts.length / 2);
  const [left, right] = [joined(parts.slice(0, half), dim), joined(parts.slice(half), dim)];
  const seam = left.shape[dim];
  const shape = left.shape.with(dim, seam + right.shape[dim]);
  const y = empty("a concatenation", shape, left.dtype === right.dtype ? left.dtype : "f32");
  place(left, y, shape, dim, 0);
  place(right, addTo(y), shape, dim, seam);
  onBackward([y], ([dY]) => {
    addGradient(left, () => slice(dY, dim, 0, seam));
    addGradient(right, () => slice(dY, dim, seam));
  });
  return likeIds([left, right], y);
}

/** Picks values along `dim`, like `torch.gather`. The result has the shape of `index`, whose other sizes are x's. */
export function gather(x: TensorLike, dim: number, index: Tensor): Tensor {
  const input = tensorOf("gather", x);
  const along = dimOf("gather", input, dim);
  checkIds("gather", index, input.shape[along], `dimension ${dim} of ${shapeText(input)} is shorter`);
  if (!isSameShape(index.shape, input.shape.with(along, index.shape[along]))) {
    throw new InputError(
      `gather cannot index ${shapeText(input)} with ${shapeText(index)} along dimension ${dim}. Their other sizes must agree.`,
    );
  }
  return transpose(gatherInRows(transpose(input, along, -1), transpose(index, along, -1)), along, -1);
}

function gatherInRows(x: Tensor, index: Tensor): Tensor {
  const spec = { rows: rowsOf(x), width: widthOf(x), picks: widthOf(index) };
  const y = emptyLike("gathered values", x, index.shape);
  launch(gatherKernel(spec), { x, index, y });
  onBackward([y], ([dY]) =>
    addGradient(x, () => {
      const dX = emptyLike("a gather's gradient", x);
      for (let start = 0; start < spec.picks; start += LOOP_BUDGET) {
        const window = { start, count: Math.min(LOOP_BUDGET, spec.picks - start) };
        launch(gatherGradientKernel(spec, window), { d_y: dY, index, d_x: start > 0 ? addTo(dX) : dX });
      }
      return dX;
    }),
  );
  return likeIds(x, y);
}

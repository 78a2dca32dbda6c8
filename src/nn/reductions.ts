/**
 * Reductions, and the softmax that is made of them. Each takes PyTorch's `dim` and `keepdim`: one dimension or a list,
 * and by default all. The results are f32 at any precision, as they are under `torch.autocast`.
 */
import { addGradient, onBackward } from "../graph/autodiff.ts";
import { Operands } from "../graph/operands.ts";
import { checkWholeRows } from "../graph/shards.ts";
import { type Tensor, view } from "../graph/tensor.ts";
import { product, range } from "../util/math.ts";
import { detach, div, eq, exp, expand, log, mul, sub } from "./elementwise.ts";
import { reshape, transpose } from "./shapes.ts";
import { reduceRows, sumToShape } from "./sums.ts";
import { dimOf, type TensorLike, tensorOf } from "./values.ts";

type Dims = number | readonly number[];

/** Checks the arguments. `reduce` leaves each reduced dimension with the size 1, and this then drops those. */
function reduction(
  op: string,
  reduce: (x: Tensor, dims: readonly number[]) => Tensor,
): (x: TensorLike, dim?: Dims, keepDim?: boolean) => Tensor {
  return (x, dim, keepDim = false) => {
    const input = tensorOf(op, x);
    const dims = dim === undefined ? range(input.shape.length) : [dim].flat().map((one) => dimOf(op, input, one));
    const check = new Operands(op);
    check.require(new Set(dims).size === dims.length, "each dimension once", dim);
    check.require(typeof keepDim === "boolean", "keepDim to be true or false", keepDim);
    if (dims.includes(input.shape.length - 1)) checkWholeRows(op, input);
    const reduced = reduce(input, dims);
    return keepDim
      ? reduced
      : reshape(
          reduced,
          input.shape.filter((_, at) => !dims.includes(at)),
        );
  };
}

/** Every term of a sum has the sum's gradient. */
function sumOver(x: Tensor, dims: readonly number[]): Tensor {
  const shape = x.shape.map((size, dim) => (dims.includes(dim) ? 1 : size));
  const y = view(sumToShape(detach(x), shape), shape);
  onBackward([y], ([dY]) => addGradient(x, () => expand(dY, x.shape)));
  return y;
}

/** As with `torch.amax`, the elements that tie for the maximum share its gradient evenly. */
function maxOver(x: Tensor, dims: readonly number[]): Tensor {
  const along = (values: Tensor, dim: number): Tensor =>
    transpose(reduceRows("max", transpose(values, dim, -1)), dim, -1);
  const y = detach(dims.reduce(along, detach(x)));
  onBackward([y], ([dY]) =>
    addGradient(x, () => {
      const isMaximum = eq(x, y);
      return mul(isMaximum, div(dY, sumOver(isMaximum, dims)));
    }),
  );
  return y;
}

export const sum = reduction("sum", sumOver);

export const mean = reduction("mean", (x, dims) => div(sumOver(x, dims), product(dims.map((dim) => x.shape[dim]))));

export const max = reduction("max", maxOver);

/** x less its maximum along `dim`. That changes no softmax, and keeps exp from overflowing. */
function shifted(op: string, x: TensorLike, dim: number): Tensor {
  const input = tensorOf(op, x);
  const along = dimOf(op, input, dim);
  if (along === input.shape.length - 1) checkWholeRows(op, input);
  return sub(input, detach(maxOver(input, [along])));
}

export function softmax(x: TensorLike, dim = -1): Tensor {
  const weights = exp(shifted("softmax", x, dim));
  return div(weights, sum(weights, dim, true));
}

export function logSoftmax(x: TensorLike, dim = -1): Tensor {
  const logits = shifted("logSoftmax", x, dim);
  return sub(logits, log(sum(exp(logits), dim, true)));
}

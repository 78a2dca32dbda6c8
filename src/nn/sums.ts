/**
 * Sums a tensor down to a shape that broadcasts to its own, like `x.sum_to_size(shape)`. That is both the forward pass
 * of `sum` and the backward pass of broadcasting, since each of the two is the other's gradient. It records none itself.
 */
import { sumRows } from "../graph/ops/reduce.ts";
import { quadsOf, rowsOf, type Shape, type Tensor, view, widthOf } from "../graph/tensor.ts";
import { currentTuning, empty, launch } from "../graph/trace.ts";
import { rowReductionKernel } from "../kernels/reduce/rows.ts";
import { product, range } from "../util/math.ts";
import { permute } from "./shapes.ts";
import { isSameShape } from "./values.ts";

/** A sum is kept in f32 at any precision. */
export function sumToShape(x: Tensor, shape: Shape): Tensor {
  if (isSameShape(x.shape, shape)) return x;
  const isSummed = (dim: number): boolean => x.shape[dim] !== (shape.at(dim - x.shape.length) ?? 1);
  const last = x.shape.length - 1;
  const [summed, kept] = [range(last).filter(isSummed), range(last).filter((dim) => !isSummed(dim))];
  let total = x;
  if (summed.length > 0) {
    // With the summed dimensions first, x is a stack of like blocks. Their padding is zero, so each is one long row.
    const stack = permute(x, [...summed, ...kept, last]);
    total = empty("a sum", [...kept.map((dim) => x.shape[dim]), widthOf(x)]);
    sumRows(view(stack, [product(summed.map((dim) => x.shape[dim])), 4 * quadsOf(total)]), total);
  }
  return view(isSummed(last) ? reduceRows("sum", total) : total, shape);
}

/** [..., width] → [..., 1] */
export function reduceRows(kind: "sum" | "max", x: Tensor): Tensor {
  const y = empty(`each row's ${kind}`, [...x.shape.slice(0, -1), 1]);
  launch(rowReductionKernel(kind, rowsOf(x), widthOf(x), currentTuning()), { x, y });
  return y;
}

import { squaredErrorKernel } from "../../kernels/squared-error/kernel.ts";
import { addGradient, onBackward } from "../autodiff.ts";
import { rowsOf, type Tensor, widthOf } from "../tensor.ts";
import { currentTuning, empty, emptyLike, launch } from "../trace.ts";

/** Each row's mean squared error, [rows, 1]. Their sum, padding aside, times `weight` [1] is the objective. */
export function squaredError(x: Tensor, given: { targets: Tensor; segments: Tensor; weight: Tensor }): Tensor {
  const losses = empty("the losses", [rowsOf(x), 1]);
  const dX = emptyLike("the loss's gradient", x);
  launch(squaredErrorKernel(rowsOf(x), widthOf(x), currentTuning()), { x, ...given, losses, d_x: dX });
  onBackward([], () => addGradient(x, () => dX));
  return losses;
}

import { broadcastKernel } from "../../kernels/copy/kernel.ts";
import { quadsIn } from "../../kernels/kernel.ts";
import { matmulKernel } from "../../kernels/matmul/kernel.ts";
import { chooseMatmul, chooseSplits } from "../../kernels/matmul/ladder.ts";
import type { MatmulSpec } from "../../kernels/matmul/spec.ts";
import { addGradient, onBackward, type Weight } from "../autodiff.ts";
import { rowsOf, type Tensor, widthOf } from "../tensor.ts";
import { addTo, currentTuning, type Destination, empty, launch } from "../trace.ts";
import { sumRows } from "./reduce.ts";

/** `offsets` goes with `spec.groups`. This has no gradient of its own. */
export function matmul(spec: MatmulSpec, a: Tensor, b: Tensor, c: Destination, offsets?: Tensor): void {
  const variant = chooseMatmul(currentTuning(), spec);
  const splits = chooseSplits(currentTuning(), spec, variant);
  const kernel = matmulKernel(spec, variant, splits);
  const parts = splits > 1 ? empty("partial products", [splits, 4 * kernel.sizes.c_quads]) : undefined;
  launch(kernel, { a, b, offsets, c: parts ?? c });
  if (parts) sumRows(parts, c);
}

/**
 * y = x · Wᵀ, for x [rows, in] and W [out, in].
 * With `offsets` [groups + 1], W is that many matrices, one under another, and each group of rows uses its own.
 */
export function linear(x: Tensor, weight: Weight, offsets?: Tensor): Tensor {
  const groups = offsets && widthOf(offsets) - 1;
  const [rows, outWidth, inWidth] = [rowsOf(x), rowsOf(weight) / (groups ?? 1), widthOf(weight)];
  if (quadsIn(widthOf(x)) !== quadsIn(inWidth)) {
    throw new Error(`A linear layer of width ${inWidth} was given ${x.storage.name}, of width ${widthOf(x)}.`);
  }
  const y = empty(`a projection to width ${outWidth}`, [rows, outWidth]);
  const matrix = weight.value();
  matmul({ layout: "nt", m: rows, n: outWidth, k: inWidth, groups }, x, matrix, y, offsets);
  onBackward([y], ([dY]) => {
    matmul({ layout: "tn", m: outWidth, n: inWidth, k: rows, groups }, dY, x, addTo(weight.gradient()), offsets);
    addGradient(x, () => {
      const dX = empty("a projection's gradient", x.shape);
      matmul({ layout: "nn", m: rows, n: inWidth, k: outWidth, groups }, dY, matrix, dX, offsets);
      return dX;
    });
  });
  return y;
}

export function addBias(x: Tensor, bias: Weight): Tensor {
  const y = empty("a sum with a bias", x.shape);
  launch(broadcastKernel(rowsOf(x), widthOf(x)), { x: bias.value(), y: { tensor: y, addend: x } });
  onBackward([y], ([dY]) => {
    sumRows(dY, addTo(bias.gradient()));
    addGradient(x, () => dY);
  });
  return y;
}

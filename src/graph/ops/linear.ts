/**
 * The linear layer, like `F.linear`. For x [rows, in] and W [out, in], it takes one matmul forward and two backward,
 * which is why a backward pass costs about twice as much as a forward pass:
 *
 *   y = x · Wᵀ        layout "nt"
 *   dx = dy · W       layout "nn"
 *   dW += dyᵀ · x     layout "tn"
 *
 * A layout's letters say whether each operand is read as it is stored (n) or transposed (t).
 */
import { broadcastKernel } from "../../kernels/copy/kernel.ts";
import { SCALER } from "../../kernels/fp8/kernel.ts";
import { matmulKernel } from "../../kernels/matmul/kernel.ts";
import type { MatmulSpec } from "../../kernels/matmul/spec.ts";
import { chooseSplits } from "../../kernels/matmul/split-k.ts";
import { chooseMatmul } from "../../kernels/matmul/variants.ts";
import { isQuantized } from "../../kernels/storage/quantized.ts";
import { roundUp } from "../../util/math.ts";
import { addGradient, computeGradient, onBackward } from "../autodiff.ts";
import { Operands } from "../operands.ts";
import { rowsOf, state, type Tensor, type Weight, widthOf } from "../tensor.ts";
import { addTo, currentOrigin, currentTuning, type Destination, empty, emptyLike, labelled, launch } from "../trace.ts";
import { sumRows } from "./reduce.ts";

/** Outside training, a weight that is held in fp8 meets an input that is not. This stands in for that input's scaler. */
export const SCALE_OF_ONE = state("a scale of one", [1, SCALER.width], "f32", () =>
  new Float32Array(SCALER.width).fill(1),
);

/**
 * Launches c = a · b with the variant that the tuning picks, and records no gradient. A product with few outputs is cut
 * along k (split-K), and the parts are then summed. A grouped matmul (`sizes.groups`) also needs `offsets`.
 */
export function matmul(sizes: MatmulSpec, a: Tensor, b: Tensor, c: Destination, offsets?: Tensor): void {
  const { dtype: type, skippedColumns = 0 } = b;
  const quantized = isQuantized(type) && { type, pitch: widthOf(b) / 4, skip: skippedColumns / 4 };
  const spec = { ...sizes, isScaled: b.scaler !== undefined, ...(quantized && { quantized }) };
  const variant = chooseMatmul(currentTuning(), spec);
  const splits = chooseSplits(currentTuning(), spec, variant);
  const kernel = matmulKernel(spec, variant, splits);
  const parts = splits > 1 ? empty("partial products", [splits, 4 * kernel.sizes.c_quads]) : undefined;
  const scalers = { a_scaler: a.scaler ?? SCALE_OF_ONE, b_scaler: b.scaler };
  launch(kernel, { a, b, offsets, ...scalers, c: parts ?? c }, { tunable: "matmul", spec });
  if (parts) sumRows(parts, c);
}

/** Converts one of a linear layer's operands to the type in which it enters the matmuls. See fp8.ts. */
export type Quantizer = (role: "input" | "weight" | "gradient", x: Tensor, offsets?: Tensor) => Tensor;

/**
 * y = x · Wᵀ. With `offsets` [groups + 1] it is a grouped matmul, as a mixture of experts needs: W is that many
 * matrices, one under another, and the rows of x from offsets[g] up to offsets[g + 1] use matrix g.
 */
export function linear(x: Tensor, weight: Weight, offsets?: Tensor, quantize: Quantizer = (_, same) => same): Tensor {
  const groups = offsets && widthOf(offsets) - 1;
  const [outWidth, inWidth] = [rowsOf(weight) / (groups ?? 1), widthOf(weight)];
  const check = new Operands(`A linear layer from ${inWidth} to ${outWidth}`);
  check.floats("its input", x);
  // The result of a gated unit keeps the padding of its stacked projections, and so may be a little wider.
  check.require([inWidth, roundUp(inWidth, 4)].includes(widthOf(x)), `its input to have the width ${inWidth}`, x);
  if (offsets) check.integers("its offsets", offsets);
  check.count("each expert's width", outWidth);
  const rows = rowsOf(x);
  const y = empty(`a projection to width ${outWidth}`, [rows, outWidth], weight.dtype);
  const [input, matrix] = [quantize("input", x, offsets), quantize("weight", weight.value())];
  matmul({ layout: "nt", m: rows, n: outWidth, k: inWidth, groups }, input, matrix, y, offsets);
  onBackward([y], ([gradient]) => {
    const dY = quantize("gradient", gradient, offsets);
    const dW = addTo(weight.gradient());
    labelled({ ...currentOrigin(), isWeightGradient: true }, () =>
      matmul({ layout: "tn", m: outWidth, n: inWidth, k: rows, groups }, dY, input, dW, offsets),
    );
    computeGradient(x, "a projection's gradient", (dX) => {
      matmul({ layout: "nn", m: rows, n: inWidth, k: outWidth, groups }, dY, matrix, dX, offsets);
    });
  });
  return y;
}

/** Adds a vector to every row of x. The bias's gradient is the sum of the rows of dy. */
export function addBias(x: Tensor, bias: Weight): Tensor {
  const check = new Operands("Adding a bias");
  check.weight("the bias", bias, { rows: 1 });
  check.floats("its input", x, { width: widthOf(bias) });
  const y = emptyLike("a sum with a bias", x);
  launch(broadcastKernel(rowsOf(x), widthOf(x)), { x: bias.value(), y: { tensor: y, addend: x } });
  onBackward([y], ([dY]) => {
    sumRows(dY, addTo(bias.gradient()));
    addGradient(x, () => dY);
  });
  return y;
}

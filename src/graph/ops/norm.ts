import { GAIN_GRADIENT, type NormSpec, normGradientKernel, normKernel } from "../../kernels/norm/kernel.ts";
import { addGradient, onBackward, type Weight } from "../autodiff.ts";
import { rowsOf, type Tensor, widthOf } from "../tensor.ts";
import { addTo, currentTuning, empty, launch } from "../trace.ts";
import { sumRows, sumTerms } from "./reduce.ts";

export function rmsNorm(x: Tensor, gain: Weight, eps: number): Tensor {
  return normalize(x, gain, undefined, { eps, subtractsMean: false, gainOffset: 0 });
}

/** A zero-centred gain multiplies by 1 + gain. */
export function layerNorm(x: Tensor, gain: Weight, bias: Weight, eps: number, isZeroCentred = false): Tensor {
  return normalize(x, gain, bias, { eps, subtractsMean: true, gainOffset: Number(isZeroCentred) });
}

function normalize(
  x: Tensor,
  gainWeight: Weight,
  bias: Weight | undefined,
  options: Pick<NormSpec, "eps" | "subtractsMean" | "gainOffset">,
): Tensor {
  const spec = { ...options, rows: rowsOf(x), width: widthOf(x), hasBias: bias !== undefined };
  const gain = gainWeight.value();
  const y = empty("a norm", x.shape);
  const stats = empty("a norm's statistics", [spec.rows, 2]);
  launch(normKernel(spec, currentTuning()), { x, gain, bias: bias?.value(), y, stats });
  onBackward([y], ([dY]) => {
    sumTerms(GAIN_GRADIENT, { x, stats, d_y: dY }, x.shape, addTo(gainWeight.gradient()));
    if (bias) sumRows(dY, addTo(bias.gradient()));
    addGradient(x, () => {
      const dX = empty("a norm's gradient", x.shape);
      launch(normGradientKernel(spec, currentTuning()), { x, gain, stats, d_y: dY, d_x: dX });
      return dX;
    });
  });
  return y;
}

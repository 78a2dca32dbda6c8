/**
 * Normalization brings each row of x [tokens, width] to a standard size, which keeps a deep model's activations and
 * gradients in range. These are `nn.LayerNorm` and `nn.RMSNorm`:
 *
 *   LayerNorm   x̂ = (x − mean(x)) / √(var(x) + eps)     y = x̂ · gain + bias
 *   RMSNorm     x̂ = x / √(mean(x²) + eps)               y = x̂ · gain
 *
 * With g = dy · gain, and σ for the square root above, the gradient is dx = (g − mean(g) − x̂ · mean(g · x̂)) / σ.
 * RMSNorm has no mean(g) term. The gain's gradient is the sum of dy · x̂ over the rows, and the bias's is the sum of
 * dy. The forward pass saves each row's mean and 1 / σ, so x̂ is cheap to rebuild.
 *
 * Ba et al. 2016, "Layer Normalization", arXiv:1607.06450.
 * Zhang and Sennrich 2019, "Root Mean Square Layer Normalization", arXiv:1910.07467.
 */
import {
  gainGradient,
  type NormSpec,
  normGradientKernel,
  normKernel,
  stretchGradient,
} from "../../kernels/norm/kernel.ts";
import { VALUES } from "../../kernels/reduce/kernel.ts";
import { computeGradient, onBackward } from "../autodiff.ts";
import { Operands } from "../operands.ts";
import { rowsOf, type Tensor, type Weight, widthOf } from "../tensor.ts";
import { addTo, currentTuning, empty, emptyLike, launch } from "../trace.ts";
import type { Modulation } from "./modulation.ts";
import { sumRows, sumTerms } from "./reduce.ts";

/** Makes a norm adaptive: its result becomes y · (1 + scale) + shift, by the vectors of these two names. */
export interface Adaptation {
  modulation: Modulation;
  shift: string;
  scale: string;
}

export function rmsNorm(x: Tensor, gain: Weight, eps: number, adaptation?: Adaptation): Tensor {
  return normalize(x, { gain, adaptation }, { eps, subtractsMean: false, gainOffset: 0 });
}

/** RMSNorm that multiplies by 1 + gain, as Gemma's does. */
export function zeroCentredRmsNorm(x: Tensor, gain: Weight, eps: number): Tensor {
  return normalize(x, { gain }, { eps, subtractsMean: false, gainOffset: 1 });
}

/** A zero-centred gain starts at 0, and the norm multiplies by 1 + gain. */
export function layerNorm(x: Tensor, gain: Weight, bias: Weight, eps: number, isZeroCentred = false): Tensor {
  return normalize(x, { gain, bias }, { eps, subtractsMean: true, gainOffset: Number(isZeroCentred) });
}

/** adaLN: a LayerNorm with no weights of its own, whose scale and shift come from the sample. See modulation.ts. */
export function adaptiveLayerNorm(x: Tensor, eps: number, adaptation: Adaptation): Tensor {
  return normalize(x, { adaptation }, { eps, subtractsMean: true, gainOffset: 1 });
}

function normalize(
  x: Tensor,
  { gain, bias, adaptation }: { gain?: Weight; bias?: Weight; adaptation?: Adaptation },
  options: Pick<NormSpec, "eps" | "subtractsMean" | "gainOffset">,
): Tensor {
  const modulation = adaptation?.modulation;
  const check = new Operands("A norm");
  check.floats("its input", x, modulation?.spec);
  check.require(options.eps >= 0, "its eps to be a number, 0 or more", options.eps);
  for (const [role, weight] of Object.entries({ gain, bias })) {
    if (!weight) continue;
    check.weight(`its ${role}`, weight, { rows: 1 });
    check.floats(`its input, like its ${role},`, x, { width: widthOf(weight) });
  }
  const adaptive = adaptation && {
    vector_count: adaptation.modulation.spec.vectorCount,
    shift: adaptation.modulation.indexOf(adaptation.shift),
    stretch: adaptation.modulation.indexOf(adaptation.scale),
  };
  const spec = { ...options, rows: rowsOf(x), width: widthOf(x), hasGain: !!gain, hasBias: !!bias, adaptive };
  const y = emptyLike("a norm", x);
  const stats = empty("a norm's statistics", [spec.rows, 2]);
  const saved = { x, stats, gain: gain?.value(), vectors: modulation?.vectors, owners: modulation?.members.owners };
  launch(normKernel(spec, currentTuning()), { ...saved, bias: bias?.value(), y });
  onBackward([y], ([dY]) => {
    const operands = { ...saved, d_y: dY };
    if (gain) sumTerms(gainGradient(spec), operands, x.shape, addTo(gain.gradient()));
    if (bias) sumRows(dY, addTo(bias.gradient()));
    adaptation?.modulation.setGradient(adaptation.shift, VALUES, { x: dY });
    adaptation?.modulation.setGradient(adaptation.scale, stretchGradient(spec), operands);
    computeGradient(x, "a norm's gradient", (dX) => {
      launch(normGradientKernel(spec, currentTuning()), { ...operands, d_x: dX });
    });
  });
  return y;
}

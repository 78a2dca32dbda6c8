/**
 * Linear layers whose operands are stored as 8-bit floats, with delayed scaling, as in NVIDIA's Transformer Engine. An
 * fp8 type covers a narrow range, so each tensor is multiplied by a scale that moves its largest value near the top of
 * that range, and the matmul divides its result by its operands' scales:
 *
 *   y = (fp8(x · scale_x) · fp8(W · scale_W)ᵀ) / (scale_x · scale_W)
 *
 * Finding a tensor's largest magnitude (its peak, or amax) first would cost an extra pass over it. So the scale is
 * delayed: it comes from the peaks of recent steps. Each operand's scale and history of peaks are its scaler. The
 * backward pass treats the rounding as if it were not there. kernels/fp8/ has the details.
 *
 * Micikevicius et al. 2022, "FP8 Formats for Deep Learning", arXiv:2209.05433.
 */
import { peakCount, quantizeKernel, recordPeakKernel, rescaleKernel, SCALER } from "../../kernels/fp8/kernel.ts";
import { BIT_FIELDS } from "../../kernels/storage/formats.ts";
import { checkpointActivations, isCheckpointed, isTraining } from "../autodiff.ts";
import { rowsOf, slice, state, type Tensor, widthOf } from "../tensor.ts";
import { currentTuning, empty, launch } from "../trace.ts";
import type { Quantizer } from "./linear.ts";

/** E4M3 has 4 bits of exponent and 3 of mantissa. Gradients need range more than precision, so they get E5M2. */
const TYPES = { input: "e4m3", weight: "e4m3", gradient: "e5m2" } as const;
const ROLES = Object.keys(TYPES) as (keyof typeof TYPES)[];

/** The shape of one layer's scalers, which have a row for each of its three operands. Attention has no weight. */
export const LAYER_SCALERS = [ROLES.length, SCALER.width];

/** Quantizes one layer's operands by its `scalers`. Only training does, so evaluation leaves the scales alone. */
export function quantizer(scalers: Tensor): Quantizer {
  return (role, x, offsets) => {
    // A weight may be held in fp8 already. See ../fp8-weights.ts.
    if (!isTraining() || x.scaler) return x;
    const scaler = slice(scalers, ROLES.indexOf(role), 1);
    const quantize = (): Tensor => {
      const y = empty(`an fp8 ${role}`, x.shape, TYPES[role]);
      const peaks = empty("some peaks", [peakCount(rowsOf(x), widthOf(x))]);
      launch(quantizeKernel(rowsOf(x), widthOf(x), offsets && widthOf(offsets) - 1), { x, scaler, offsets, y, peaks });
      launch(recordPeakKernel(widthOf(peaks), currentTuning()), { peaks, scaler });
      return { ...y, scaler };
    };
    // The backward pass quantizes a weight again. Saving it would keep a copy of the model for each micro-batch in
    // flight. The same goes for an input that is not saved itself, such as what sequence parallelism gathers.
    return role === "weight" || isCheckpointed(x) ? checkpointActivations(quantize) : quantize();
  };
}

/** After a step, sets each scale from its history of peaks. The peaks of a step that `clip` skipped are dropped. */
export function rescale(scalers: Tensor, clip: Tensor): void {
  launch(rescaleKernel(rowsOf(scalers)), { scalers, clip });
}

/** The scalers of all of a rank's fp8 layers, in one table. */
export class Scalers {
  readonly names: string[] = [];
  private made: Tensor | undefined;

  declare(name: string): Quantizer {
    if (!this.names.includes(name)) this.names.push(name);
    return (...operand) => quantizer(this.of(name))(...operand);
  }

  of(name: string): Tensor {
    return slice(this.table, ROLES.length * this.names.indexOf(name), ROLES.length);
  }

  /** The table is made on first use, with every scale at 1. Every layer must be declared before that. */
  get table(): Tensor {
    const rows = this.names.flatMap(() => ROLES);
    this.made ??= state("the fp8 scalers", [rows.length, SCALER.width], "f32", () => {
      const values = new Float32Array(rows.length * SCALER.width);
      for (const [row, role] of rows.entries()) {
        values[row * SCALER.width + SCALER.scale] = 1;
        values[row * SCALER.width + SCALER.largest] = BIT_FIELDS[TYPES[role]].largest;
      }
      return values;
    });
    return this.made;
  }
}

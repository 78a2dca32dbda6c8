/**
 * Weights that are held in fp8, which is `trainer.fp8ParamGather` and Megatron's `fp8_param_gather`. Plain fp8 training
 * keeps a bf16 copy of each matrix, and quantizes it again for every matmul (see ops/fp8.ts). Here the optimizer's f32
 * master weights are cast straight to E4M3, once a step, and there is no bf16 copy:
 *
 *   plain fp8   masters ─▶ bf16 ─▶ all-gather ─▶ E4M3 ─▶ matmul
 *   this        masters ─▶ E4M3 ─▶ all-gather ─────────▶ matmul
 *
 * So the matrices take half the memory, and half the bytes when ZeRO or FSDP gathers them. A matrix has one scale,
 * though its shards lie on several ranks, so the ranks must agree on its peak before any of them casts its shard.
 * Frozen matrices have no masters, and are cast as they are loaded (see train/checkpoint/whole-tensors.ts).
 *
 * Peng et al. 2023, "FP8-LM: Training FP8 Large Language Models", arXiv:2310.18313.
 */
import { castKernel, fitScalesKernel, peaksKernel } from "../kernels/fp8/current-scaling.ts";
import { peakCount, recordPeakKernel, SCALER } from "../kernels/fp8/kernel.ts";
import { quadsOf, rowsOf, slice, state, type Tensor, widthOf } from "./tensor.ts";
import { currentTuning, empty, launch } from "./trace.ts";

/** The scalers of all of a rank's fp8 matrices, in one table with a row for each. */
export class WeightScalers {
  readonly names: string[] = [];
  private made: Tensor | undefined;

  declare(name: string): void {
    if (!this.names.includes(name)) this.names.push(name);
  }

  of(name: string): Tensor {
    return slice(this.table, this.names.indexOf(name), 1);
  }

  /** The table is made on first use. Every matrix must be declared before that. */
  get table(): Tensor {
    this.made ??= state("the scales of the fp8 weights", [this.names.length, SCALER.width]);
    return this.made;
  }
}

/** The part of one matrix that this rank updates. */
export interface Fp8Shard {
  masters: Tensor;
  weights: Tensor;
  /** Its row of the table. */
  scaler: Tensor;
}

/** Traces the cast. `sharePeaks` must give each row of `table` the largest peak that any rank has found for it. */
export function castToFp8(shards: readonly Fp8Shard[], table: Tensor, sharePeaks: (table: Tensor) => void): void {
  for (const { masters, scaler } of shards) {
    const peaks = empty("some peaks", [peakCount(rowsOf(masters), widthOf(masters))]);
    launch(peaksKernel(quadsOf(masters), widthOf(peaks)), { x: masters, peaks });
    launch(recordPeakKernel(widthOf(peaks), currentTuning()), { peaks, scaler });
  }
  sharePeaks(table);
  launch(fitScalesKernel(rowsOf(table)), { scalers: table });
  for (const { masters, scaler, weights } of shards)
    launch(castKernel(quadsOf(masters)), { x: masters, scaler, y: weights });
}

/**
 * Current scaling, for weights that are held in fp8. A weight is cast only once a step, so it can afford the extra pass
 * that finds its peak first, and then nothing saturates. For a matrix whose largest magnitude is 0.3:
 *
 *   peaksKernel        finds partial peaks, which recordPeakKernel (kernel.ts) combines into 0.3
 *   fitScalesKernel    picks 1,024, the largest power of two that keeps 0.3 · scale within E4M3's 448
 *   castKernel         stores weight · 1,024
 *
 * Multiplying by a power of two is exact. So the host, which casts the weights as it loads them, gets the same bits as
 * the device, and a checkpoint needs to hold no scale.
 */
import { type Kernel, oneThreadEach } from "../kernel.ts";
import { BIT_FIELDS } from "../storage/formats.ts";
import { SCALER } from "./kernel.ts";

/** A scale stays within 2⁻⁵⁰ and 2⁵⁰, so that its product with another operand's cannot overflow. */
const MAX_EXPONENT = 50;

/** The host's version of `fitScalesKernel`. */
export function scaleForPeak(peak: number): number {
  const exponent = Math.floor(Math.log2(BIT_FIELDS.e4m3.largest / peak));
  return 2 ** Math.max(-MAX_EXPONENT, Math.min(exponent, MAX_EXPONENT));
}

export function peaksKernel(quads: number, peaks: number): Kernel<"x" | "peaks"> {
  return {
    name: "peaks",
    buffers: { x: "read quads", peaks: "write floats" },
    sizes: { quads },
    grid: oneThreadEach(peaks),
    code: () => /* wgsl */ `
      // One invocation owns the peak of a few quads.
      fn run(task: u32) {
        var peaks = vec4f(0);
        for (var quad = task; quad < params.quads; quad += params.tasks) { peaks = max(peaks, abs(load_x(quad))); }
        store_peaks(task, max(max(peaks.x, peaks.y), max(peaks.z, peaks.w)));
      }`,
    flops: 8 * quads,
  };
}

/** Sets each scale from its peak, and clears the peak. A frozen matrix records no peak, and keeps its scale. */
export function fitScalesKernel(count: number): Kernel<"scalers"> {
  return {
    name: "fit-scales",
    buffers: { scalers: "update floats" },
    sizes: {},
    grid: oneThreadEach(count),
    code: () => /* wgsl */ `
      // One invocation owns one scaler.
      fn run(task: u32) {
        let start = task * ${SCALER.width};
        let peak = bitcast<i32>(load_scalers(start + ${SCALER.peak}));
        if (peak == 0) { return; }
        // 448 is 1.75 · 2⁸. The addition carries into the exponent's bits just if the peak's fraction exceeds 1.75.
        let exponent = clamp(8 - (((peak + 0x1fffff) >> 23) - 127), -${MAX_EXPONENT}, ${MAX_EXPONENT});
        store_scalers(start + ${SCALER.scale}, bitcast<f32>((exponent + 127) << 23));
        store_scalers(start + ${SCALER.peak}, 0);
      }`,
    flops: count,
  };
}

/** y = x · scale, which the store rounds to fp8. */
export function castKernel(quads: number): Kernel<"x" | "scaler" | "y"> {
  return {
    name: "cast",
    buffers: { x: "read quads", scaler: "read floats", y: "write quads" },
    sizes: {},
    grid: oneThreadEach(quads),
    code: () => `fn run(quad: u32) { store_y(quad, load_x(quad) * load_scaler(${SCALER.scale})); }`,
    flops: 4 * quads,
  };
}

/** PyTorch's AdamW and gradient clipping. Whether a step is taken is decided on the GPU, so no step waits for it. */
import { type Kernel, oneThreadEach, quadsIn } from "../kernel.ts";

export interface AdamSettings {
  beta1: number;
  beta2: number;
  eps: number;
  /** The largest gradient norm, or 0 for no limit. */
  clip: number;
}

/** 1 − β is passed as it is, since subtracting in f32 would lose most of its digits. */
function rates({ beta1, beta2 }: AdamSettings): Record<string, number> {
  return { rate1: 1 - beta1, rate2: 1 - beta2 };
}

/** Adds up `squares` [width], the partial sums of the squared gradient. */
export function squaredNormKernel(width: number): Kernel<"squares" | "squared_norm"> {
  return {
    name: "squared-norm",
    buffers: { squares: "read quads", squared_norm: "write quads" },
    sizes: { quads: quadsIn(width) },
    grid: oneThreadEach(1, 1),
    code: () => /* wgsl */ `
      fn run(task: u32) {
        var sum = vec4f(0);
        for (var quad = 0u; quad < params.quads; quad++) { sum += load_squares(quad); }
        store_squared_norm(0, vec4f(sum4(sum), 0, 0, 0));
      }`,
    flops: width,
  };
}

/**
 * From the gradient's `squared_norm` [1], it writes
 *   verdict   the gradient's norm; 1 if that is not finite, which refuses the step; the factor that clips it
 *   progress  the steps taken, and the bias corrections 1 − β₁ᵗ and 1 − β₂ᵗ
 *
 * A fast-math compiler assumes that no arithmetic gives NaN or infinity, so it may drop any test of a sum, even a test
 * of its bits. That is why an earlier dispatch stores the sum, and this one loads it as an integer.
 */
export function clipKernel(settings: AdamSettings): Kernel<"squared_norm" | "verdict" | "progress"> {
  return {
    name: "clip",
    buffers: { squared_norm: "read ints", verdict: "write quads", progress: "update quads" },
    sizes: {},
    scalars: { clip: settings.clip, ...rates(settings) },
    grid: oneThreadEach(1, 1),
    code: () => /* wgsl */ `
      fn run(task: u32) {
        // NaN and infinity have every bit of the exponent set.
        let bits = load_squared_norm(0);
        if ((bits & 0x7f800000) == 0x7f800000) {
          store_verdict(0, vec4f(0, 1, 0, 0));
          return;
        }
        let norm = sqrt(bitcast<f32>(bits));
        store_verdict(0, vec4f(norm, 0, select(min(1, params.clip / (norm + 1e-6)), 1.0, params.clip == 0), 0));

        // A correction is the moving average of a constant 1, so it needs no pow.
        let progress = load_progress(0);
        let corrections = progress.yz + vec2f(params.rate1, params.rate2) * (1 - progress.yz);
        store_progress(0, vec4f(progress.x + 1, corrections, 0));
      }`,
    flops: 12,
  };
}

/** It also zeroes the gradients for the next step. */
export function adamwKernel(
  quads: number,
  settings: AdamSettings,
  weightDecay: number,
): Kernel<"weights" | "gradients" | "means" | "variances" | "lr" | "verdict" | "progress"> {
  return {
    name: "adamw",
    buffers: {
      weights: "update quads",
      gradients: "update quads",
      means: "update quads",
      variances: "update quads",
      lr: "read floats",
      verdict: "read quads",
      progress: "read quads",
    },
    sizes: {},
    scalars: { ...rates(settings), eps: settings.eps, weight_decay: weightDecay },
    grid: oneThreadEach(quads),
    code: () => /* wgsl */ `
      // One invocation owns one quad of weights.
      fn run(quad: u32) {
        let verdict = load_verdict(0);
        let gradient = load_gradients(quad) * verdict.z;
        store_gradients(quad, vec4f(0));
        if (verdict.y != 0) { return; }

        var mean = load_means(quad);
        var variance = load_variances(quad);
        mean += params.rate1 * (gradient - mean);
        variance += params.rate2 * (gradient * gradient - variance);
        store_means(quad, mean);
        store_variances(quad, variance);

        let lr = load_lr(0);
        let corrections = load_progress(0).yz;
        let direction = (mean / corrections.x) / (sqrt(variance / corrections.y) + params.eps);
        store_weights(quad, load_weights(quad) * (1 - lr * params.weight_decay) - lr * direction);
      }`,
    flops: 64 * quads,
  };
}

/** After a step that was taken. Early on the average moves faster than `decay` says, to forget the random start. */
export function averageKernel(quads: number, decay: number): Kernel<"weights" | "averages" | "verdict" | "progress"> {
  return {
    name: "moving-average",
    buffers: { weights: "read quads", averages: "update quads", verdict: "read quads", progress: "read quads" },
    sizes: {},
    scalars: { rate: 1 - decay },
    grid: oneThreadEach(quads),
    code: () => /* wgsl */ `
      // One invocation owns one quad of weights.
      fn run(quad: u32) {
        if (load_verdict(0).y != 0) { return; }
        let rate = max(params.rate, 9 / (10 + load_progress(0).x));
        let average = load_averages(quad);
        store_averages(quad, average + rate * (load_weights(quad) - average));
      }`,
    flops: 12 * quads,
  };
}

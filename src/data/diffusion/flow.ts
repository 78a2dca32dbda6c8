/**
 * Flow matching along straight lines, also called rectified flow. A time t mixes a clean sample with noise,
 *
 *   z = (1 − t) · clean + t · noise        velocity = dz/dt = noise − clean = (z − clean) / t
 *
 * and the network learns the mean velocity of all the lines that pass through z at t. Sampling starts from pure noise
 * at t = 1, and follows that velocity back to t = 0.
 *
 * The network may output the velocity itself, or the clean sample, from which the velocity follows. The best answer is
 * the same, but the work is not. The velocity contains the noise, so every value of a noisy patch has to survive all the
 * layers, and whatever is lost stays in the sample as grain. A clean patch has few degrees of freedom, and the network
 * is free to discard the rest. That matters when a patch has nearly as many values as the model is wide.
 *
 * Liu et al. 2022, "Flow Straight and Fast", arXiv:2209.03003.
 * Lipman et al. 2022, "Flow Matching for Generative Modeling", arXiv:2210.02747.
 * Li and He 2025, "Back to Basics: Let Denoising Generative Models Denoise", arXiv:2511.13720.
 */
import { range } from "../../util/math.ts";
import { type Objective, SIGMA_DATA } from "./objective.ts";

/**
 * An error in the clean sample is an error in the velocity that is 1 / t times as large. The loss stops following that
 * below this time, or the few nearly clean samples of a batch would drown out the others.
 */
const MIN_LOSS_TIME = 0.2;

/** What the network outputs. */
interface Output {
  target(clean: number, noise: number): number;
  /** The clean value that an output stands for. */
  denoised(output: number, z: number, t: number): number;
  errorScale?(t: number): number;
}

export const velocityFlow = flow({
  target: (clean, noise) => noise - clean,
  denoised: (velocity, z, t) => z - t * velocity,
});

export const cleanFlow = flow({
  target: (clean) => clean,
  denoised: (clean) => clean,
  errorScale: (t) => 1 / Math.max(t, MIN_LOSS_TIME),
});

function flow(output: Output): Objective {
  return {
    scalesErrors: output.errorScale !== undefined,

    trainingPair(clean, noise, sigma) {
      // This time has σ's ratio of noise to signal. A normal ln σ makes it logit-normal, as in Stable Diffusion 3.
      const t = sigma / (sigma + SIGMA_DATA);
      return {
        input: clean.map((value, i) => (1 - t) * value + t * noise[i]),
        target: clean.map((value, i) => output.target(value, noise[i])),
        level: t,
        errorScale: output.errorScale?.(t),
      };
    },

    /** Euler's method, in even steps. It runs the network once a step, and the paths are straight enough for that. */
    async sample(network, noise, steps, onStep) {
      let z = Float64Array.from(noise);
      for (const step of range(steps)) {
        const t = 1 - step / steps;
        const outputs = await network(new Float32Array(z), t);
        const denoised = z.map((value, i) => output.denoised(outputs[i], value, t));
        onStep?.({ sigma: (SIGMA_DATA * t) / (1 - t), noisy: z, denoised });
        z = z.map((value, i) => value - (value - denoised[i]) / t / steps);
      }
      return z;
    },
  };
}

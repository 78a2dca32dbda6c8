/**
 * EDM, a formulation of diffusion. A denoiser D(x, σ) learns to recover clean data from x = clean + σ · noise, at every
 * noise level σ. Sampling starts from pure noise, and follows the denoiser as σ falls to 0.
 *
 * σ spans several orders of magnitude, and a network learns badly from values whose scale varies that much. So the
 * network F is wrapped in preconditioning, which gives its inputs and targets unit variance at every σ:
 *
 *   D(x, σ) = skip(σ) · x + out(σ) · F(in(σ) · x, noise(σ))
 *
 * At a low σ, skip is near 1 and F in effect predicts the noise. At a high σ, skip is near 0 and F predicts the clean
 * data. All of this is done on the host, so the GPU sees a plain regression with a squared error.
 *
 * Karras et al., 2022, "Elucidating the Design Space of Diffusion-Based Generative Models", arXiv:2206.00364.
 */
import { range } from "../../util/math.ts";
import { type Objective, SIGMA_DATA, type StepListener, type TrainingPair } from "./objective.ts";

const SIGMA_MAX = 80;
const SIGMA_MIN = 0.002;
/** Sampling takes even steps in σ^(1/ρ), which puts most of the steps at low noise levels. */
const RHO = 7;

export const edm: Objective = {
  scalesErrors: false,
  trainingPair,
  async sample(network, noise, steps, onStep) {
    const denoise: Denoiser = async (x, sigma) => {
      const scale = scalings(sigma);
      const input = new Float32Array(x).map((value) => value * scale.in);
      const outputs = await network(input, scale.noise);
      return x.map((value, i) => scale.skip * value + scale.out * outputs[i]);
    };
    const times = (x: Float64Array, factor: number): Float64Array => x.map((value) => value * factor);
    const report: StepListener = ({ sigma, noisy, denoised }) =>
      onStep?.({ sigma, noisy: times(noisy, scalings(sigma).in), denoised: times(denoised, 1 / SIGMA_DATA) });
    return times(await heun(denoise, noise, steps, report), 1 / SIGMA_DATA);
  },
};

/** The paper's c_skip, c_out, c_in and c_noise. `noise` is how the network is told the noise level. */
export function scalings(sigma: number): { skip: number; out: number; in: number; noise: number } {
  const variance = sigma ** 2 + SIGMA_DATA ** 2;
  return {
    skip: SIGMA_DATA ** 2 / variance,
    out: (sigma * SIGMA_DATA) / Math.sqrt(variance),
    in: 1 / Math.sqrt(variance),
    noise: Math.log(sigma) / 4,
  };
}

/**
 * Adds noise to a clean sample, and gives the network's input and the output that would make D exact. EDM weights D's
 * squared error by 1 / out², which makes the loss equal to F's plain squared error against this target.
 */
export function trainingPair(clean: Float32Array, noise: Float32Array, sigma: number): TrainingPair {
  const scale = scalings(sigma);
  const [input, target] = [new Float32Array(clean.length), new Float32Array(clean.length)];
  for (let i = 0; i < clean.length; i++) {
    const noisy = SIGMA_DATA * clean[i] + sigma * noise[i];
    input[i] = scale.in * noisy;
    target[i] = (SIGMA_DATA * clean[i] - scale.skip * noisy) / scale.out;
  }
  return { input, target, level: scale.noise };
}

/** The sampler's schedule: `steps` noise levels from high to low, and then 0. */
export function noiseLevels(steps: number): number[] {
  const [high, low] = [SIGMA_MAX ** (1 / RHO), SIGMA_MIN ** (1 / RHO)];
  return [...range(steps).map((step) => (high + (step / Math.max(steps - 1, 1)) * (low - high)) ** RHO), 0];
}

type Denoiser = (x: Float64Array, sigma: number) => Promise<Float64Array>;

/**
 * The sampler. It solves the probability-flow ODE, dx/dσ = (x − D(x, σ)) / σ, from `noise` of unit variance down to σ =
 * 0. Heun's method takes an Euler step, and then repeats the step with the mean of the slopes at its two ends. `onStep`
 * is given each step's starting point, and the denoiser's output there.
 */
export async function heun(
  denoise: Denoiser,
  noise: ArrayLike<number>,
  steps: number,
  onStep?: StepListener,
): Promise<Float64Array> {
  const sigmas = noiseLevels(steps);
  let x: Float64Array = Float64Array.from(noise, (value) => value * sigmas[0]);
  for (const step of range(steps)) {
    const [sigma, next] = [sigmas[step], sigmas[step + 1]];
    const denoised = await denoise(x, sigma);
    onStep?.({ sigma, noisy: x, denoised });
    // The slope is undefined at σ = 0, so the last step is a plain Euler step, which lands on the denoiser's output.
    if (next === 0) return denoised;
    const slope = x.map((value, i) => (value - denoised[i]) / sigma);
    const guess = x.map((value, i) => value + (next - sigma) * slope[i]);
    const again = await denoise(guess, next);
    x = x.map((value, i) => value + ((next - sigma) * (slope[i] + (guess[i] - again[i]) / next)) / 2);
  }
  return x;
}

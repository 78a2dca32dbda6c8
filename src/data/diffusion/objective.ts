/**
 * What `model.objective` decides: how data and noise are mixed, what the network is asked to predict, and how a sampler
 * turns its predictions into a clip. All of that runs on the host, so the model is the same for every objective.
 */

/**
 * Every objective measures the noise level σ against clips that are multiplied by this, so one σ means one ratio of
 * signal to noise. It is the standard deviation that EDM assumes for clean data.
 */
export const SIGMA_DATA = 0.5;

export interface TrainingPair {
  input: Float32Array;
  target: Float32Array;
  /** The number that tells the network how noisy its input is. */
  level: number;
  /** Multiplies the difference between the network's output and the target, before that is squared. */
  errorScale?: number;
}

/** The trained network, with any guidance applied. */
export type Network = (input: Float32Array, level: number) => Promise<Float64Array>;

/** Hears of the start of each of the sampler's steps: what the network is shown, and its guess at the clean clips. */
export type StepListener = (step: { sigma: number; noisy: Float64Array; denoised: Float64Array }) => void;

export interface Objective {
  trainingPair(clean: Float32Array, noise: Float32Array, sigma: number): TrainingPair;
  /** Whether its training pairs have an `errorScale`. */
  scalesErrors: boolean;
  /** Turns `noise` of unit variance into clean values. */
  sample(network: Network, noise: Float32Array, steps: number, onStep?: StepListener): Promise<Float64Array>;
}

/**
 * RoPE scaling, which stretches a model to a longer context than it first learnt. Beyond that context, the slow pairs
 * of RoPE would reach angles that the model has never seen. Slowing them down brings the angles back into the known
 * range.
 *
 * "linear" (position interpolation) slows every pair by the factor. That also makes neighbouring tokens harder to tell
 * apart, so "llama3" decides by how many full turns a pair made within the original context. With Llama 3.1's settings:
 *
 *   more than 4 turns (ropeHighFreqFactor)    the frequency is kept
 *   fewer than 1 turn (ropeLowFreqFactor)     it is divided by 8 (ropeFactor)
 *   in between                                a linear blend of the two
 *
 * "yarn" makes the same choice, but blends by the pair's number rather than by its turns. It also lengthens the queries
 * and keys a little, which sharpens a softmax that more keys would have flattened.
 *
 * Chen et al. 2023, "Extending Context Window of Large Language Models via Positional Interpolation", arXiv:2306.15595.
 * Peng et al. 2023, "YaRN: Efficient Context Window Extension of Large Language Models", arXiv:2309.00071.
 */

export interface RopeScaling {
  ropeScaling: "none" | "linear" | "llama3" | "yarn";
  ropeFactor: number;
  ropeOriginalContext: number;
  ropeLowFreqFactor: number;
  ropeHighFreqFactor: number;
  ropeAttentionFactor?: number;
}

/** Scales the frequencies theta^(−pair / pairs). */
export function scaledFrequencies(frequencies: readonly number[], theta: number, scaling: RopeScaling): number[] {
  const { ropeScaling, ropeFactor, ropeOriginalContext, ropeLowFreqFactor: low, ropeHighFreqFactor: high } = scaling;
  if (ropeScaling === "none") return [...frequencies];
  const turnsAt = (frequency: number): number => (ropeOriginalContext * frequency) / (2 * Math.PI);
  const pairThatTurns = (turns: number): number =>
    (frequencies.length * Math.log(turnsAt(1) / turns)) / Math.log(theta);
  const first = Math.max(Math.floor(pairThatTurns(high)), 0);
  const last = Math.min(Math.ceil(pairThatTurns(low)), 2 * frequencies.length - 1);
  return frequencies.map((frequency, pair) => {
    const blend = {
      linear: 0,
      llama3: (turnsAt(frequency) - low) / (high - low),
      yarn: 1 - (pair - first) / (last - first || 0.001),
    }[ropeScaling];
    const kept = Math.min(Math.max(blend, 0), 1);
    return frequency * (kept + (1 - kept) / ropeFactor);
  });
}

/** What YaRN multiplies the queries and keys by, for a context that is `factor` times as long. */
export function yarnTemperature(factor: number, strength = 1): number {
  return 1 + 0.1 * strength * Math.log(Math.max(factor, 1));
}

/** What the cosines and sines are multiplied by. */
export function attentionFactor(scaling?: RopeScaling): number {
  return scaling?.ropeScaling === "yarn" ? (scaling.ropeAttentionFactor ?? yarnTemperature(scaling.ropeFactor)) : 1;
}

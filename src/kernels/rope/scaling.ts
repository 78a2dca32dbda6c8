/** How a model was stretched to a longer context than it first learnt. */
export interface RopeScaling {
  ropeScaling: "none" | "linear" | "llama3";
  ropeFactor: number;
  ropeOriginalContext: number;
  ropeLowFreqFactor: number;
  ropeHighFreqFactor: number;
}

/**
 * "linear" slows every pair by the factor. "llama3" slows only the pairs that made few turns in the original context,
 * leaves the fast ones, which tell neighbours apart, and blends in between.
 */
export function scaledFrequency(frequency: number, scaling: RopeScaling): number {
  const { ropeScaling, ropeFactor, ropeOriginalContext, ropeLowFreqFactor: low, ropeHighFreqFactor: high } = scaling;
  if (ropeScaling === "none") return frequency;
  const turns = (ropeOriginalContext * frequency) / (2 * Math.PI);
  const kept = ropeScaling === "linear" ? 0 : Math.min(Math.max((turns - low) / (high - low), 0), 1);
  return frequency * (kept + (1 - kept) / ropeFactor);
}

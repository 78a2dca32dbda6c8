export function norm(values: ArrayLike<number>): number {
  return Math.sqrt(Array.from(values).reduce((sum, value) => sum + value * value, 0));
}

/** ‖actual − expected‖ / max(‖expected‖, floor) */
export function relativeError(actual: ArrayLike<number>, expected: ArrayLike<number>, floor = 0): number {
  if (actual.length !== expected.length) throw new Error(`Got ${actual.length} values, not ${expected.length}.`);
  return norm(Array.from(actual, (value, index) => value - expected[index])) / Math.max(norm(expected), floor);
}

/** The worst error among the gradients. A tensor's own norm counts for at least 1% of the global one. */
export function worstGradientError(actual: Map<string, Float32Array>, expected: Map<string, Float32Array>): number {
  if ([...actual.keys()].sort().join() !== [...expected.keys()].sort().join()) throw new Error("The names differ.");
  const floor = 0.01 * norm([...expected.values()].map(norm));
  return Math.max(...[...expected].map(([name, values]) => relativeError(actual.get(name) ?? [], values, floor)));
}

/**
 * How far the time model is from published runs that it was not fitted to: the lowest and the highest of their true step
 * times over the predicted ones, rounded outwards. bench/planner/published.ts prints them, and a test keeps them true.
 */
export const TRUE_OVER_PREDICTED = [0.78, 1.18] as const;

/**
 * How far the time model is from the published runs that it was not fitted to, as their true step times over the
 * predicted ones. bench/planner/published.ts prints these figures, and a test keeps them true.
 */

/** The range of the middle four fifths of the runs. */
export const TRUE_OVER_PREDICTED = [0.85, 1.29] as const;
/** The range of them all. */
export const EXTREMES = [0.64, 2.06] as const;

export const RANGE_CAVEAT =
  "The range of times is no bound. It holds four in five of some published runs, which we picked and which are all of " +
  `well-tuned engines. The rest took from ${EXTREMES.join(" to ")} times as long as predicted.`;

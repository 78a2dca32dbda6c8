/** What the kinds of parallelism note on a weight, so that data.ts knows whose gradients to sum. */
export const TAGS = {
  /** Each tensor-parallel rank holds a different part. */
  splitOverTp: "split over tp",
  /** Each holds all of it, but computes only a part of its gradient. */
  partialOverTp: "partial over tp",
  /** Each expert-parallel rank holds different experts. */
  expert: "expert",
  /** The first and the last stage of a pipeline each hold a copy. */
  sharedByEnds: "shared by the ends",
} as const;

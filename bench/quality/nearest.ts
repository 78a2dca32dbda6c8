/** A classifier with nothing to train or tune, so that a score says as little as it can about the judge. */
export interface Example {
  caption: string;
  values: Float32Array;
}

/** Values summed between checks of whether an example can still be the nearest. */
const BLOCK = 32;

/** The caption of the nearest example by Euclidean distance. Values that are not finite are near to none. */
export function nearestCaption(examples: readonly Example[], query: Float32Array): string | undefined {
  let nearest: string | undefined;
  let least = Infinity;
  for (const { caption, values } of examples) {
    let sum = 0;
    for (let i = 0; i < query.length && sum < least; ) {
      for (const end = Math.min(i + BLOCK, query.length); i < end; i++) {
        const difference = values[i] - query[i];
        sum += difference * difference;
      }
    }
    if (sum < least) [nearest, least] = [caption, sum];
  }
  return nearest;
}

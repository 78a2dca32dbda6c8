import type { Visit } from "./batch.ts";
import { permutedIndex, randomKey } from "./random.ts";

export interface Order {
  /** The number of samples in the dataset. */
  size: number;
  seed: number;
  shuffle: boolean;
}

/**
 * The visits at positions `first` … `first + count − 1` of an endless stream of epochs. Nothing is remembered
 * between calls, so every rank and every resumed run sees the same stream.
 */
export function sampleOrder({ size, seed, shuffle }: Order, first: number, count: number): Visit[] {
  if (size < 1 && count > 0) throw new RangeError("An empty dataset has no samples to order.");
  return Array.from({ length: count }, (_, offset) => {
    const epoch = Math.floor((first + offset) / size);
    const index = (first + offset) % size;
    return { index: shuffle ? permutedIndex(randomKey(seed, "order", epoch), size, index) : index, epoch };
  });
}

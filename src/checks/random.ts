import { normals, randomKey, uniformAt } from "../data/random.ts";
import { type Matrix, tabulate } from "../kernels/matrix.ts";

/** Seeded inputs. Each call draws from a new stream. */
export class Random {
  private streams = 0;

  constructor(private readonly seed: number) {}

  /** Normal values, rounded to f32 so that the kernel and the reference start from the very same numbers. */
  matrix(rows: number, width: number, { mean = 0, deviation = 1 } = {}): Matrix {
    const values = normals(this.nextKey(), rows * width);
    return tabulate(rows, width, (row, column) => Math.fround(mean + deviation * values[row * width + column]));
  }

  /** Whole numbers from 0 to `limit` − 1. */
  integers(count: number, limit: number): Uint32Array {
    const key = this.nextKey();
    return new Uint32Array(count).map((_, index) => Math.floor(limit * uniformAt(key, index)));
  }

  /** Replaces about this percentage of the values. */
  sprinkle(values: Uint32Array, replacement: number, percent: number): Uint32Array {
    const rolls = this.integers(values.length, 100);
    return values.map((value, index) => (rolls[index] < percent ? replacement : value));
  }

  private nextKey(): number {
    return randomKey(this.seed, "checks", this.streams++);
  }
}

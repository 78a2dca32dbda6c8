import { quadsIn } from "../kernels/kernel.ts";
import { isMatrix, type Values } from "./case.ts";

/** Kernels write −1e30 for −∞. */
const AS_GOOD_AS_MINUS_INFINITY = -1e29;
/** Inputs are about 1, so a result below this is zero but for the reference's own rounding. */
const VANISHING_NORM = 1e-12;

/** ‖actual − expected‖ / ‖expected‖. It is infinite for a NaN, a wrong integer, or padding that is not zero. */
export function relativeError(actual: ArrayBuffer, expected: Values): number {
  if (expected instanceof Uint32Array) {
    const integers = new Uint32Array(actual);
    return expected.every((value, index) => value === integers[index]) ? 0 : Number.POSITIVE_INFINITY;
  }
  const floats = new Float32Array(actual);
  const rows = isMatrix(expected) ? expected : [expected];
  const width = rows[0].length;
  const pitch = isMatrix(expected) ? 4 * quadsIn(width) : width;
  let [squaredDistance, squaredNorm] = [0, 0];
  for (const [row, values] of rows.entries()) {
    for (let column = 0; column < pitch; column++) {
      const [got, wanted] = [floats[row * pitch + column], values[column]];
      if (column >= width) {
        if (got !== 0) return Number.POSITIVE_INFINITY;
      } else if (wanted === Number.NEGATIVE_INFINITY) {
        if (!(Number.isFinite(got) && got < AS_GOOD_AS_MINUS_INFINITY)) return Number.POSITIVE_INFINITY;
      } else {
        squaredDistance += (got - wanted) ** 2;
        squaredNorm += wanted ** 2;
      }
    }
  }
  // Nothing is relative to zero, such as the gradient of a softmax over one score. There it is the error per number.
  const vanishes = Math.sqrt(squaredNorm) < VANISHING_NORM;
  const error = Math.sqrt(squaredDistance / (vanishes ? Math.max(rows.length * width, 1) : squaredNorm));
  return Number.isNaN(error) ? Number.POSITIVE_INFINITY : error;
}

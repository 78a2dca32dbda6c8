/** QK-norm in float64. */
import { range } from "../../util/math.ts";
import type { Matrix, Vector } from "../matrix.ts";
import { norm, normGradients } from "../norm/reference.ts";

type Settings = { eps: number; gainOffset: number };

/** An RMSNorm on each head of each token. A head is as wide as the gain. */
export function headNorm(x: Matrix, gain: Vector, settings: Settings): Matrix {
  return regroup(norm({ ...settings, subtractsMean: false }, regroup(x, gain.length), gain), x[0].length);
}

export function headNormGradients(
  x: Matrix,
  gain: Vector,
  settings: Settings,
  dY: Matrix,
): { dX: Matrix; dGain: Vector } {
  const [heads, dHeads] = [x, dY].map((tokens) => regroup(tokens, gain.length));
  const { dX, dGain } = normGradients({ ...settings, subtractsMean: false }, heads, gain, dHeads);
  return { dX: regroup(dX, x[0].length), dGain };
}

/** The same numbers in rows of another width. */
function regroup(x: Matrix, width: number): Matrix {
  const values = x.flat();
  return range(values.length / width).map((row) => values.slice(row * width, (row + 1) * width));
}

import { anglesTable, ropeTable } from "../../kernels/rope/kernel.ts";
import type { RopeScaling } from "../../kernels/rope/scaling.ts";
import { add } from "../autodiff.ts";
import { countingUp, rowsOf, state, type Tensor } from "../tensor.ts";
import { lookUp } from "./rows.ts";

/** Token t is turned by the angles in row `positions[t]` of the table. One serves every layer. */
export interface Rotary {
  positions: Tensor;
  table: Tensor;
}

/** The angles for positions 0 to `positions` − 1, as a constant. */
export function rotaryTable(positions: number, headDim: number, theta: number, scaling?: RopeScaling): Tensor {
  return state("the RoPE table", [positions, headDim], "f32", () => ropeTable(positions, headDim, theta, scaling));
}

/** A run of a head's pairs that turn with the position along one axis, such as an image's rows. */
export interface RotaryAxis {
  /** [tokens], each below the `limit`. */
  positions: Tensor;
  /** One for each pair of the run. */
  frequencies: readonly number[];
}

/** RoPE with a position on each of several axes. Each axis has a table with zeros for the pairs of the others. */
export function axialRotary(axes: readonly RotaryAxis[], limit: number): Rotary {
  const pairs = axes.flatMap(({ frequencies }) => frequencies).length;
  const parts = axes.map(({ positions }, axis) => {
    const own = axes.flatMap(({ frequencies }, other) =>
      frequencies.map((value) => (other === axis ? value : undefined)),
    );
    return lookUp(
      positions,
      state("the RoPE table of an axis", [limit, 2 * pairs], "f32", () => anglesTable(limit, own)),
    );
  });
  const table = parts.reduce(add); // [tokens, headDim]
  return { positions: countingUp(rowsOf(table)), table };
}

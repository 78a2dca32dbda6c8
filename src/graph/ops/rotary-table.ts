import { ropeTable } from "../../kernels/rope/kernel.ts";
import type { RopeScaling } from "../../kernels/rope/scaling.ts";
import { state, type Tensor } from "../tensor.ts";

/** The angles for positions 0 to `positions` − 1, as a constant that every layer can share. */
export function rotaryTable(positions: number, headDim: number, theta: number, scaling?: RopeScaling): Tensor {
  return state("the RoPE table", [positions, headDim], "f32", () => ropeTable(positions, headDim, theta, scaling));
}

import type { Rung } from "../tuning.ts";

/**
 * c[m, n] = Σ over k, with the operands stored as a linear layer meets them:
 *   nt  a[m, k] · b[n, k]ᵀ   the forward pass
 *   nn  a[m, k] · b[k, n]    the input's gradient
 *   tn  a[k, m]ᵀ · b[k, n]   the weight's gradient
 */
export type Layout = "nt" | "nn" | "tn";

export interface MatmulSpec {
  layout: Layout;
  m: number;
  n: number;
  k: number;
  /**
   * Makes it a grouped matmul: `offsets[g]` to `offsets[g + 1]` are the rows of `a` in group g. In nt and nn each
   * group has its own b, and in tn its own c. Rows past the last offset are not read, and hold garbage in c.
   */
  groups?: number;
  /** Both operands were multiplied by a scale when they were stored, which the result is divided by. See fp8/. */
  isScaled?: boolean;
}

export interface MatmulVariant extends Rung {
  /** The outputs that one invocation keeps in registers, as rows and columns. */
  registers: readonly [number, number];
  /** The invocations that share one tile of the output, as rows and columns. */
  threads: readonly [number, number];
  /** Where the operands come from: one number at a time, 4×4 blocks of the buffers, or workgroup memory. */
  source: "elements" | "blocks" | "staged";
}

/** The rows and columns of one tile of the output. */
export function tileOf({ registers, threads }: MatmulVariant): [number, number] {
  return [registers[0] * threads[0], registers[1] * threads[1]];
}

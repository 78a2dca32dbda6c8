import { type Grid, LOOP_BUDGET } from "../kernel.ts";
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

interface MatmulRung extends Rung {
  /** The products that it declines go to the default rung. */
  accepts?(spec: MatmulSpec): boolean;
}

/** A rung whose WGSL kernel.ts writes from these parameters. */
export interface TiledMatmul extends MatmulRung {
  /** The outputs that one invocation keeps in registers, as rows and columns. */
  registers: readonly [number, number];
  /** The invocations that share one tile of the output, as rows and columns. */
  threads: readonly [number, number];
  /** Where the operands come from: one number at a time, 4×4 blocks of the buffers, or workgroup memory. */
  source: "elements" | "blocks" | "staged";
}

/** A rung with WGSL of its own, over the same buffers and `params`. */
export interface WrittenMatmul extends MatmulRung {
  source: "own";
  grid(spec: MatmulSpec): Grid;
  code(spec: MatmulSpec): string;
}

export type MatmulVariant = TiledMatmul | WrittenMatmul;

/** Groups, fp8's scales and split sums are the work of tiles.ts, so only a tiled rung is asked for them. */
export function covers(variant: MatmulVariant, spec: MatmulSpec): boolean {
  const isPlain = spec.groups === undefined && !spec.isScaled && spec.k <= LOOP_BUDGET;
  return (isPlain || variant.source !== "own") && (variant.accepts?.(spec) ?? true);
}

/** The rows and columns of one tile of the output. */
export function tileOf({ registers, threads }: TiledMatmul): [number, number] {
  return [registers[0] * threads[0], registers[1] * threads[1]];
}

/** Such as "nt 512x1536x576", in the order m, n, k. A profile shows it, and the tuner pins its winners under it. */
export function matmulShape({ layout, m, n, k, groups }: MatmulSpec): string {
  return `${layout} ${m}x${n}x${k}${groups === undefined ? "" : `, ${groups} groups`}`;
}

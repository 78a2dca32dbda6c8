/**
 * What a matrix multiplication is asked to do, and how a variant is described.
 *
 * Most of a transformer's arithmetic is matmuls. A GPU can multiply far faster than it can load, so a fast matmul is
 * one that uses each loaded number many times. Read the files in this order:
 *
 *   plain.ts             the naive product, and tiling in workgroup memory
 *   register-tiles.ts    several outputs in each thread's registers
 *   split-k.ts           more threads for a product with few outputs
 *   matrix-vector.ts     the products of decoding, which have one row
 *   subgroup-matrix.ts   tensor cores
 *   tiles.ts             what all of those share, and the grouped matmul of a mixture of experts
 *   variants.ts          which of them a product gets
 */
import { ceilDiv } from "../../util/math.ts";
import { type Grid, LOOP_BUDGET } from "../kernel.ts";
import type { QuantizedType } from "../storage/quantized.ts";
import type { Variant } from "../tuning.ts";

/**
 * The result c is [m, n], and each of its entries is a sum of k terms. The layout says whether a and b are stored as
 * they are (n) or transposed (t), as in BLAS. A linear layer needs all three, and so never has to transpose a matrix:
 *
 *   nt  a[m, k] · b[n, k]ᵀ   the forward pass        y = x · Wᵀ
 *   nn  a[m, k] · b[k, n]    the input's gradient    d_x = d_y · W
 *   tn  a[k, m]ᵀ · b[k, n]   the weight's gradient   d_W = d_yᵀ · x
 */
export type Layout = "nt" | "nn" | "tn";

export interface MatmulSpec {
  layout: Layout;
  m: number;
  n: number;
  k: number;
  /**
   * Makes it a grouped matmul (see tiles.ts). The rows of `a` from `offsets[g]` up to `offsets[g + 1]` are group g. In
   * nt and nn each group has its own b, and in tn its own c. Rows past the last offset are not read, and hold garbage
   * in c.
   */
  groups?: number;
  /** Every group has the same number of rows, as in a batch of products, so no task has to search for its group. */
  hasEvenGroups?: boolean;
  /** Both operands were scaled when they were stored, so the result is divided by both scales. See fp8/kernel.ts. */
  isScaled?: boolean;
  /**
   * Set if b is quantized (see storage/quantized.ts). Its rows are whole blocks, so each is `pitch` quads long, and the
   * matrix begins `skip` quads into it.
   */
  quantized?: { type: QuantizedType; pitch: number; skip: number };
}

interface MatmulVariantBase extends Variant {
  /** A product that the variant declines goes to the default variant. */
  accepts?(spec: MatmulSpec): boolean;
}

/** A variant whose WGSL kernel.ts writes from these parameters. */
export interface TiledMatmul extends MatmulVariantBase {
  /** The outputs that one invocation keeps in registers, as rows and columns. */
  registers: readonly [number, number];
  /** The invocations that share one tile of the output, as rows and columns. */
  threads: readonly [number, number];
  /** The invocations that share the sum of each output, if there are several. */
  threadsPerSum?: number;
  /**
   * How the operands are read. "Staged" means that they are first copied into workgroup memory.
   *
   *   "elements", "staged elements"   a number at a time, in plain.ts
   *   "blocks", "staged"              4 × 4 numbers at a time, in register-tiles.ts
   *   "weight rows"                   along the rows of the weight, in matrix-vector.ts
   *   "subgroup matrices"             into tensor cores, in subgroup-matrix.ts
   */
  source: "elements" | "staged elements" | "blocks" | "staged" | "weight rows" | "subgroup matrices";
}

/** A variant that brings its own WGSL, as a plugin's may. It has the same buffers and `params` as the others. */
export interface WrittenMatmul extends MatmulVariantBase {
  source: "own";
  grid(spec: MatmulSpec): Grid;
  code(spec: MatmulSpec): string;
}

export type MatmulVariant = TiledMatmul | WrittenMatmul;

/**
 * Whether a variant can run this product. Groups, fp8's scales, quantized rows and split-K are all handled by tiles.ts,
 * so a variant with its own WGSL is never given a product that needs one of them.
 */
export function covers(variant: MatmulVariant, spec: MatmulSpec): boolean {
  const isPlain = spec.groups === undefined && !spec.isScaled && !spec.quantized && spec.k <= LOOP_BUDGET;
  return (isPlain || variant.source !== "own") && (variant.accepts?.(spec) ?? true);
}

/** The rows and columns of one tile of the output. */
export function tileOf({ registers, threads }: TiledMatmul): [number, number] {
  return [registers[0] * threads[0], registers[1] * threads[1]];
}

/** The invocations that work on one tile. */
export function threadsOf({ threads, threadsPerSum = 1 }: TiledMatmul): number {
  return threads[0] * threads[1] * threadsPerSum;
}

/** A CPU has no fast workgroup memory, so its variants give each invocation a register tile to itself. */
export function isForCpu(variant: TiledMatmul): boolean {
  return variant.source !== "elements" && threadsOf(variant) === 1;
}

/** The most tiles that the output can need. A group's last tile may be partly empty. */
export function countTiles({ layout, m, n, groups = 1 }: MatmulSpec, variant: TiledMatmul): number {
  const [rows, columns] = tileOf(variant);
  const down = layout === "tn" ? groups * ceilDiv(m, rows) : Math.min(m, ceilDiv(m, rows) + groups - 1);
  return down * ceilDiv(n, columns);
}

/** A label such as "nt 512x1536x576", in the order m, n, k. Profiles show it, and the tuner pins winners under it. */
export function matmulShape({ layout, m, n, k, groups, quantized }: MatmulSpec): string {
  const notes = `${groups === undefined ? "" : `, ${groups} groups`}${quantized ? `, ${quantized.type}` : ""}`;
  return `${layout} ${m}x${n}x${k}${notes}`;
}

/**
 * How long a kernel takes, by a roofline model. Most kernels are limited by memory bandwidth. A matmul or an attention
 * takes as long as its arithmetic does or as its bytes do, whichever is more. So the many small experts of a sparse model
 * are slow: each weight is read, and its gradient written, for only a few tokens.
 */
import { bytesMovedBy, type Launch, tensorsOf } from "../graph/program.ts";
import { bytesOf } from "../graph/tensor.ts";
import type { Kernel } from "../kernels/kernel.ts";
import type { MatmulSpec } from "../kernels/matmul/spec.ts";
import { ceilDiv, sum } from "../util/math.ts";
import type { Hardware } from "./hardware.ts";
import type { Usage } from "./usage.ts";

/**
 * How many matmuls the size of the score matrix attention's backward pass takes. The gradients need 4. A library's
 * FlashAttention also recomputes the scores, which makes 5. Ours has two kernels, which repeat two more between them.
 */
const ATTENTION_BACKWARD = { ours: 7, library: 5, needed: 4 };

/** The side of the square of outputs that one SM computes at a time. */
const TILE = 128;
/** Filling a tile's pipeline and storing its results cost about as much as this many more terms in each sum. */
const TILE_OVERHEAD = 128;
/** A library cuts a long sum into parts of at least this length, if it has too few tiles (split-K). */
const SHORTEST_SUM = 512;

export function flopsOf({ costClass, flops }: Kernel, by: keyof typeof ATTENTION_BACKWARD): number {
  return costClass === "attention backward" ? (flops * ATTENTION_BACKWARD[by]) / ATTENTION_BACKWARD.ours : flops;
}

/** The fixed cost of a launch. An engine's grouped matmul has a large one, whether or not its experts are sharded. */
export function launchMs({ operation }: Launch, { launchMicroseconds, groupedMatmulMicroseconds }: Hardware): number {
  const isGrouped = operation?.tunable === "matmul" && operation.spec.groups !== undefined;
  return (launchMicroseconds + (isGrouped ? groupedMatmulMicroseconds : 0)) / 1000;
}

export function kernelMs(launch: Launch, hardware: Hardware, usage: Usage): number {
  const { tflops, tflopsF32 = tflops, tflopsFp8 = tflops, memoryGbPerSecond, bandwidthShare, local } = hardware;
  const { kernel, operation } = launch;
  const unused = sum(tensorsOf(launch).map((x) => bytesOf(x) * (1 - usage.bytesShareOf(x))));
  const memoryMs = Math.max(0, bytesMovedBy(launch) - unused) / (1e6 * memoryGbPerSecond * bandwidthShare);
  if (!kernel.costClass) return memoryMs;

  const types = launch.operands.slice(0, 2).map(({ source }) => source?.dtype);
  const peak = types.includes("bf16") ? tflops : types.includes("f32") ? tflopsF32 : tflopsFp8;
  const share = kernel.costClass === "matmul" ? hardware.matmulShare : hardware.attentionShare;
  const filled = usage.shareOf(launch);
  const arithmeticMs = (filled * flopsOf(kernel, local ? "ours" : "library")) / (1e9 * peak * share);
  // The rates of the adapter at hand were measured on whole kernels, so they include all that follows.
  if (local) return arithmeticMs;
  const efficiency = operation?.tunable === "matmul" ? shapeEfficiency(operation.spec, filled, hardware) : 1;
  return Math.max(arithmeticMs / efficiency, memoryMs);
}

/**
 * The share of a large matmul's rate that this shape reaches. Its edge tiles are partly empty (tile quantization), its
 * last wave of tiles leaves some SMs idle (wave quantization), and a short sum does not repay a tile's fixed cost.
 * `filled` is the share of a grouped matmul's tokens that are there.
 */
export function shapeEfficiency(spec: MatmulSpec, filled: number, { multiprocessors }: Hardware): number {
  const { layout, n, groups = 1 } = spec;
  // The groups share out the tokens, which are the rows, except in a weight's gradient, where they are the sum's terms.
  const [m, k] = layout === "tn" ? [spec.m, (spec.k * filled) / groups] : [(spec.m * filled) / groups, spec.k];
  const tiles = groups * ceilDiv(m, TILE) * ceilDiv(n, TILE);
  const splits = Math.max(1, Math.floor(Math.min(multiprocessors / tiles, k / SHORTEST_SUM)));
  const waves = ceilDiv(tiles * splits, multiprocessors);
  return (groups * m * n * k) / (waves * multiprocessors * TILE ** 2 * (k / splits + TILE_OVERHEAD));
}

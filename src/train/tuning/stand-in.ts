/** A stand-in is a task's operation alone, on random operands, so that it can be timed before the model is loaded. */

import { hash } from "../../data/random.ts";
import type { AdapterClass } from "../../gpu/adapter.ts";
import { addGradient, onBackward, traceWithGradients } from "../../graph/autodiff.ts";
import { attention, Mask, type TokenPlaces } from "../../graph/ops/attention.ts";
import { Scalers } from "../../graph/ops/fp8.ts";
import { matmul, SCALE_OF_ONE } from "../../graph/ops/linear.ts";
import { rmsNorm } from "../../graph/ops/norm.ts";
import type { Program } from "../../graph/program.ts";
import { type DType, padRows, type Shape, state, type Tensor } from "../../graph/tensor.ts";
import { empty, trace } from "../../graph/trace.ts";
import { type AttentionSpec, valueDimOf } from "../../kernels/attention/spec.ts";
import type { MatmulSpec } from "../../kernels/matmul/spec.ts";
import type { RowSpec } from "../../kernels/rows.ts";
import { toBf16 } from "../../kernels/storage/host.ts";
import { BLOCK, isQuantized, quantize } from "../../kernels/storage/quantized.ts";
import type { Tuning } from "../../kernels/tuning.ts";
import { ceilDiv, range, roundUp } from "../../util/math.ts";
import type { Task } from "./tasks.ts";

/** Traces the operation with one tuning's variant. Every trace reads the same operands. */
export type StandIn = (tuning: Tuning) => { program: Program; results: Record<string, Tensor> };

/**
 * A larger task is timed on a part of itself. This much still fills the adapter, and a variant that proves fifty times
 * too slow does not keep a laptop's GPU busy for the 2 s after which Windows resets it.
 */
const MAX_FLOPS: Record<AdapterClass, number> = { gpu: 2 ** 33, apple: 2 ** 33, software: 2 ** 28 };
/** In any one operand, since the host has to make it or compare it. */
const MAX_NUMBERS = 2 ** 23;

/** The shapes of a, b and the product, as they are stored. In a grouped matmul, the groups' matrices are stacked. */
export function matmulOperands({ layout, m, n, k, groups = 1 }: MatmulSpec): [rows: number, width: number][] {
  const a = layout === "tn" ? [k, m] : [m, k];
  const b = { nt: [groups * n, k], nn: [groups * k, n], tn: [k, n] }[layout];
  return [a, b, [layout === "tn" ? groups * m : m, n]] as [number, number][];
}

/** The task itself if it is small enough to time whole. */
export function cutToSize(task: Task, adapterClass: AdapterClass): Task {
  const half = halved(task, MAX_FLOPS[adapterClass]);
  return half ? cutToSize(half, adapterClass) : task;
}

function halved(task: Task, maxFlops: number): Task | undefined {
  const halve = (size: number): number => ceilDiv(size, 2);
  if (task.tunable === "matmul") {
    const { m, n, k } = task.spec;
    const numbers = Math.max(...matmulOperands(task.spec).map(([rows, width]) => rows * width));
    if ((2 * m * n * k <= maxFlops && numbers <= MAX_NUMBERS) || m * n * k === 1) return undefined;
    // The sum goes first where it can, since it is the size of the output that decides which tiles fill a GPU.
    const axis = k > 1 && 2 * k > Math.max(m, n) ? "k" : m > n ? "m" : "n";
    return { ...task, spec: { ...task.spec, [axis]: halve(task.spec[axis]) } };
  }
  if (task.tunable === "rows") {
    const { rows, items } = task.spec;
    return rows > 1 && 4 * rows * items > MAX_NUMBERS ? { ...task, spec: { rows: halve(rows), items } } : undefined;
  }
  const { spec } = task;
  const { sequences, queryLength, keyLength, heads, headDim } = spec;
  const longest = Math.max(queryLength, keyLength);
  // The two passes take seven products between them.
  const flops = 14 * sequences * heads * queryLength * keyLength * headDim;
  if (flops <= maxFlops && sequences * longest * heads * headDim <= MAX_NUMBERS) return undefined;
  if (sequences > 1) return { ...task, spec: { ...spec, sequences: halve(sequences) } };
  if (longest === 1) return undefined;
  return { ...task, spec: { ...spec, queryLength: halve(queryLength), keyLength: halve(keyLength) } };
}

export function standInFor({ tunable, spec, types }: Task): StandIn {
  if (tunable === "matmul") return matmulStandIn(spec, types);
  return tunable === "attention" ? attentionStandIn(spec, types) : rowStandIn(spec, types[0]);
}

function matmulStandIn(spec: MatmulSpec, [aType, bType]: Task["types"]): StandIn {
  const { groups, isScaled } = spec;
  const [aShape, bShape, productShape] = matmulOperands(spec);
  const scaler = isScaled ? SCALE_OF_ONE : undefined;
  const a = { ...random(1, aShape, aType), scaler };
  const b = { ...random(2, bShape, bType), scaler };
  const offsets = groups ? integers(groups + 1, (group) => Math.round((group * aShape[0]) / groups)) : undefined;
  return forwardOnly(() => {
    const product = empty("a product", productShape);
    matmul(spec, a, b, product, offsets);
    return product;
  });
}

/** One variant serves both passes, so they are timed together. */
function attentionStandIn(spec: AttentionSpec, types: Task["types"]): StandIn {
  // In fp8, attention converts its own operands.
  const [queryType, keyType] = spec.isScaled ? (["bf16", "bf16"] as const) : types;
  const quantize = spec.isScaled ? new Scalers().declare("attention") : undefined;
  const { sequences, queryLength, keyLength, heads, kvHeads, headDim, scale, causal, slidingWindow, biasReach } = spec;
  const valueDim = valueDimOf(spec);
  const q = random(1, [sequences * queryLength, heads * headDim], queryType);
  const kv = random(2, [sequences * keyLength, kvHeads * (headDim + valueDim)], keyType);
  const dOut = random(3, [sequences * queryLength, heads * valueDim], queryType);
  const bias = biasReach === undefined ? undefined : random(4, [2 * biasReach + 1, heads], "f32");
  const [queries, keys] = [queryLength, keyLength].map(
    (length): TokenPlaces => ({
      segments: integers(sequences * length, () => 0),
      positions: integers(sequences * length, (token) => token % length),
    }),
  );
  return (tuning) => {
    const results: Record<string, Tensor> = {};
    const passes = traceWithGradients(tuning, () => {
      onBackward([q, kv], ([dQ, dKv]) => Object.assign(results, { dQ, dKv }));
      const mask = new Mask(sequences, causal, queries, keys, slidingWindow);
      results.out = attention({ q, kv, bias, headDim, valueDim, scale, mask, quantize });
      onBackward([], () => addGradient(results.out, () => dOut));
    });
    return { program: passes.flat(), results };
  };
}

/** RMSNorm stands in for every kernel that sums along a row, since they all share a row out in the same way. */
function rowStandIn({ rows, items }: RowSpec, dtype: DType): StandIn {
  const [x, gain] = [random(1, [rows, 4 * items], dtype), random(2, [1, 4 * items], dtype)];
  return forwardOnly(() => rmsNorm(x, { ...gain, value: () => gain, gradient: () => gain }, 1e-5));
}

function forwardOnly(build: () => Tensor): StandIn {
  return (tuning) => {
    const results: Record<string, Tensor> = {};
    return { program: trace(tuning, () => Object.assign(results, { y: build() })), results };
  };
}

function integers(count: number, valueAt: (index: number) => number): Tensor {
  return state("some indices", [count], "u32", () => Uint32Array.from(range(count), valueAt));
}

/** Numbers between −1 and 1. They are made on first use, and kept for the next workspace that loads them. */
function random(seed: number, shape: Shape, dtype: DType): Tensor {
  const [rows, width] = shape;
  const make = (): ArrayBufferView => {
    const dense = new Float32Array(rows * width);
    for (let index = 0; index < dense.length; index++) dense[index] = hash(seed, index) / 2 ** 31 - 1;
    if (isQuantized(dtype)) return quantize(dtype, dense, width);
    const values = padRows(dense, width);
    if (dtype === "f32") return values;
    if (dtype === "bf16") return toBf16(values);
    // In both fp8 types the top bit is the sign, and the codes up to 0x38 are numbers no larger than 1.
    const codes = new Uint8Array(values.length);
    for (let index = 0; index < codes.length; index++) {
      codes[index] = (values[index] < 0 ? 0x80 : 0) | (0x38 * Math.abs(values[index]));
    }
    return codes;
  };
  let made: ArrayBufferView | undefined;
  const stored = isQuantized(dtype) ? [rows, roundUp(width, BLOCK)] : shape;
  return state("a random operand", stored, dtype, () => (made ??= make()));
}

import { add, onBackward } from "../../graph/autodiff.ts";
import { castToFp8 } from "../../graph/fp8-weights.ts";
import { quantizer, rescale } from "../../graph/ops/fp8.ts";
import { linear } from "../../graph/ops/linear.ts";
import { slice } from "../../graph/tensor.ts";
import { converted, empty } from "../../graph/trace.ts";
import { scaleForPeak } from "../../kernels/fp8/current-scaling.ts";
import { SCALER } from "../../kernels/fp8/kernel.ts";
import { quantized, rescaled } from "../../kernels/fp8/reference.ts";
import * as reference from "../../kernels/matmul/reference.ts";
import { type Matrix, mapEntries, plus } from "../../kernels/matrix.ts";
import { rounded } from "../../kernels/storage/reference.ts";
import { type Case, defineCase } from "../case.ts";
import { keepGradient, seedGradient, weightOf } from "../gradients.ts";

const NARROW_TYPES = ["bf16", "e4m3", "e5m2"] as const;

/** Its columns span all of fp8's exponents, and go beyond at both ends. */
const storage = defineCase({
  name: "narrow storage",
  tunables: ["loads"],
  typical: { rows: 37, width: 131 },
  ranges: { rows: [1, 100], width: [1, 200] },
  examples: [],
  tolerance: 0,
  inputs: ({ rows, width }, random) => ({
    x: mapEntries(random.matrix(rows, width), (value, _row, column) => value * 2 ** ((column % 36) - 18)),
  }),
  trace(_, { x }, results) {
    for (const type of NARROW_TYPES) results[type] = converted(x, type);
    results.sum = add(results.bf16, results.e4m3);
  },
  reference(_, { x }) {
    const as = (type: (typeof NARROW_TYPES)[number], values: Matrix = x): Matrix =>
      mapEntries(values, (value) => rounded(Math.fround(value), type));
    return { bf16: as("bf16"), e4m3: as("e4m3"), e5m2: as("e5m2"), sum: as("bf16", plus(as("bf16"), as("e4m3"))) };
  },
});

/** The input's scale is too large, so some of it saturates. */
const SCALES = [200, 61, 9000];

const fp8Layer = defineCase({
  name: "fp8 linear layer",
  tunables: ["rows"],
  typical: { rows: 45, inWidth: 37, outWidth: 42 },
  ranges: { rows: [1, 100], inWidth: [1, 70], outWidth: [1, 70] },
  examples: [],
  inputs: ({ rows, inWidth, outWidth }, random) => ({
    x: random.matrix(rows, inWidth, { mean: 0.5 }),
    weight: random.matrix(outWidth, inWidth, { mean: 0.5 }),
    dWeight: random.matrix(outWidth, inWidth),
    dY: random.matrix(rows, outWidth, { mean: 0.5 }),
    scalers: mapEntries(random.matrix(SCALES.length, SCALER.width), (value, row, column) =>
      column === SCALER.scale ? SCALES[row] : Math.abs(value),
    ),
    clip: [[1, 0, 1]],
  }),
  trace(_, { x, weight, dWeight, dY, scalers, clip }, results) {
    onBackward([], () => rescale(scalers, clip));
    keepGradient(x, results, "dX");
    Object.assign(results, {
      y: linear(x, weightOf(weight, dWeight), undefined, quantizer(scalers)),
      dWeight,
      scalers,
    });
    seedGradient(results.y, dY);
  },
  reference(_, { x, weight, dWeight, dY, scalers }) {
    const stored = [quantized(x, "e4m3", SCALES[0]), quantized(weight, "e4m3", SCALES[1])] as const;
    const gradients = reference.linearGradients(...stored, quantized(dY, "e5m2", SCALES[2]));
    return {
      y: reference.linear(...stored),
      dX: gradients.dX,
      dWeight: plus(dWeight, gradients.dWeight),
      scalers: [x, weight, dY].map((operand, row) => rescaled(scalers[row], operand)),
    };
  },
});

/** The second scaler is a frozen matrix's, which must keep its scale. */
const fp8Weights = defineCase({
  name: "fp8 weights",
  tunables: ["loads"],
  typical: { rows: 37, peak: 300 },
  ranges: { rows: [1, 100], peak: [1, 2000] },
  examples: [
    { name: "a peak that just fits", sizes: { peak: 448 } },
    { name: "a peak that just does not", sizes: { peak: 449 } },
  ],
  tolerance: 0,
  inputs: ({ rows, peak }, random) => ({
    masters: mapEntries(random.matrix(rows, 64), (value, row, column) =>
      Math.fround(((row === rows - 1 && column === 5 ? -1 : Math.tanh(value)) * peak) / 1024),
    ),
    table: [0, 1].map(() => Array(SCALER.width).fill(0).with(SCALER.scale, 8)),
  }),
  trace(_, { masters, table }, results) {
    Object.assign(results, { weights: empty("fp8 weights", masters.shape, "e4m3"), table });
    castToFp8([{ masters, weights: results.weights, scaler: slice(table, 0, 1) }], table, () => {});
  },
  reference({ peak }, { masters, table }) {
    const scale = scaleForPeak(peak / 1024);
    return {
      weights: mapEntries(masters, (value) => rounded(value * scale, "e4m3")),
      table: [table[0].with(SCALER.scale, scale), table[1]],
    };
  },
});

export const PRECISION_CASES: Case[] = [storage, fp8Layer, fp8Weights];

import { matmul } from "../../graph/ops/linear.ts";
import { empty } from "../../graph/trace.ts";
import * as reference from "../../kernels/matmul/reference.ts";
import { covers, type MatmulSpec } from "../../kernels/matmul/spec.ts";
import { MATMUL_VARIANTS } from "../../kernels/matmul/variants.ts";
import { tabulate } from "../../kernels/matrix.ts";
import { BLOCK, dequantize, type QuantizedType, quantize } from "../../kernels/storage/quantized.ts";
import { variantNamed } from "../../kernels/tuning.ts";
import { roundUp } from "../../util/math.ts";
import { type Case, defineCase } from "../case.ts";

type Sizes = Record<"m" | "n" | "k" | "skip", number>;

/**
 * A product whose b is quantized. As where tensor parallelism has cut a block, b begins `skip` quads into its rows, and
 * the rest of their blocks holds another rank's weights.
 */
function quantizedCase(
  type: QuantizedType,
  layout: "nt" | "nn",
  groups: number | undefined,
  only: readonly string[],
): Case {
  const shapeOf = ({ n, k, skip }: Sizes): { rows: number; width: number; stored: number } => {
    const [rows, width] = layout === "nt" ? [n, k] : [k, n];
    return { rows: (groups ?? 1) * rows, width, stored: roundUp(4 * skip + width, BLOCK) };
  };
  const specOf = (sizes: Sizes): MatmulSpec => {
    const { m, n, k, skip } = sizes;
    return { layout, m, n, k, groups, quantized: { type, skip, pitch: shapeOf(sizes).stored / 4 } };
  };
  return defineCase({
    name: `${type} ${groups ? "grouped " : ""}matmul ${layout}`,
    tunables: ["matmul"],
    only,
    slowVariants: ["staged-128"],
    typical: { m: 37, n: 70, k: 131, skip: 5 },
    ranges: { m: [1, 70], n: [1, 140], k: [1, 140], skip: [0, 15] },
    examples: [
      { name: "one row", sizes: { m: 1, k: 128, skip: 0 } },
      { name: "a few long rows", sizes: { m: 3, n: 7, k: 601 } },
    ],
    isCoveredBy: (name, sizes) => covers(variantNamed(MATMUL_VARIANTS, name), specOf(sizes)),
    inputs(sizes, random) {
      const { rows, stored } = shapeOf(sizes);
      const weights = Float32Array.from(random.matrix(rows, stored, { mean: 0.5 }).flat());
      return {
        a: random.matrix(sizes.m, sizes.k, { mean: 0.5 }),
        b: quantize(type, weights, stored),
        offsets: Uint32Array.of(0, ...random.integers((groups ?? 1) - 1, sizes.m + 1).sort(), sizes.m),
      };
    },
    trace(sizes, { a, b, offsets }, results) {
      const { rows, stored } = shapeOf(sizes);
      results.c = empty("c", [sizes.m, sizes.n]);
      const blocks = { ...b, dtype: type, shape: [rows, stored], skippedColumns: 4 * sizes.skip };
      matmul(specOf(sizes), a, blocks, results.c, offsets);
    },
    reference(sizes, { a, b, offsets }) {
      const { rows, width, stored } = shapeOf(sizes);
      const weights = dequantize(type, b, stored);
      const own = tabulate(rows, width, (row, column) => weights[row * stored + 4 * sizes.skip + column]);
      return { c: reference.groupedMatmul(specOf(sizes), a, own, offsets) };
    },
  });
}

/**
 * Every variant dequantizes through the same loads, and each shader takes a while to compile. So the cases share out
 * the kinds of variant between them.
 */
export const QUANTIZED_CASES: Case[] = [
  quantizedCase("nf4", "nt", undefined, [
    "plain-tiles",
    "staged-64",
    "staged-128",
    "staged-64-f16",
    "subgroup-matrix-8",
    "subgroup-matrix-16",
    "vector-32",
    "vector-thread",
    "registers-64x16",
  ]),
  quantizedCase("nf4", "nn", 3, ["naive", "staged-32", "registers-8x8"]),
  quantizedCase("int8", "nt", 3, ["staged-32", "vector-128", "vector-thread"]),
  quantizedCase("int8", "nn", undefined, ["registers-4x4", "registers-4x8"]),
];

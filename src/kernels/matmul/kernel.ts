/** Makes a kernel from a product and a variant. spec.ts is the guide to this folder. */
import { type Grid, type Kernel, oneThreadEach, oneWorkgroupEach, quadsIn } from "../kernel.ts";
import { matrixVector } from "./matrix-vector.ts";
import { naive, plainTiles } from "./plain.ts";
import { fromBlocks, staged } from "./register-tiles.ts";
import { countTiles, isForCpu, type MatmulSpec, type MatmulVariant, type TiledMatmul, threadsOf } from "./spec.ts";
import { subgroupMatrices } from "./subgroup-matrix.ts";
import { locateTile } from "./tiles.ts";

/** The WGSL of each kind of variant, from the simplest on. */
const BODIES: Record<TiledMatmul["source"], (spec: MatmulSpec, variant: TiledMatmul) => string> = {
  elements: naive,
  "staged elements": plainTiles,
  blocks: fromBlocks,
  staged,
  "weight rows": matrixVector,
  "subgroup matrices": subgroupMatrices,
};

/** With more than one split, c holds that many partial results, one after another. See split-k.ts. */
export function matmulKernel(
  spec: MatmulSpec,
  variant: MatmulVariant,
  splits: number,
): Kernel<"a" | "b" | "offsets" | "a_scaler" | "b_scaler" | "c"> {
  const { layout, m, n, k, groups, quantized } = spec;
  const isTiled = variant.source !== "own";
  const tiles = isTiled ? countTiles(spec, variant) : 1;
  const bPitch = quantized?.pitch ?? quadsIn(layout === "nt" ? k : n);
  const scaler = spec.isScaled ? "read floats" : undefined;
  return {
    name: `${groups === undefined ? "" : "grouped-"}matmul-${layout}/${variant.name}`,
    costClass: "matmul",
    buffers: {
      a: "read quads",
      b: "read quads",
      offsets: groups ? "read ints" : undefined,
      a_scaler: scaler,
      b_scaler: scaler,
      c: "write quads",
    },
    sizes: {
      m,
      n,
      k,
      tiles,
      splits,
      groups: groups ?? 1,
      // A matrix's pitch is the number of quads from the start of one row to the start of the next.
      a_pitch: quadsIn(layout === "tn" ? m : k),
      b_pitch: bPitch,
      c_pitch: quadsIn(n),
      c_quads: (layout === "tn" ? (groups ?? 1) : 1) * m * quadsIn(n),
      group_quads: { nt: n, nn: k, tn: m }[layout] * bPitch,
      ...(quantized && { b_skip: quantized.skip }),
    },
    grid: isTiled ? gridOf(variant, splits * tiles) : variant.grid(spec),
    code: () => (isTiled ? locateTile(spec, variant) + BODIES[variant.source](spec, variant) : variant.code(spec)),
    needs: variant.needs,
    flops: 2 * m * n * k,
  };
}

function gridOf(variant: TiledMatmul, tiles: number): Grid {
  const { source } = variant;
  const threads = threadsOf(variant);
  if (source === "elements") return oneThreadEach(tiles);
  // A CPU's tiles are few and heavy, so small workgroups spread them evenly over its cores.
  if (isForCpu(variant)) return oneThreadEach(tiles, 8);
  if (source === "blocks") return oneThreadEach(tiles * threads, threads);
  return { ...oneWorkgroupEach(tiles, threads), usesSubgroups: source === "subgroup matrices" };
}

/** The matmul's variants, and the rules that choose one for a product. */
import { FULL_GPU_THREADS, quadsIn } from "../kernel.ts";
import { pinnedName, type Tuning, usesTextureCopies, variantNamed } from "../tuning.ts";
import { isMatrixVector } from "./matrix-vector.ts";
import {
  countTiles,
  covers,
  type MatmulSpec,
  type MatmulVariant,
  matmulShape,
  type TiledMatmul,
  threadsOf,
  tileOf,
} from "./spec.ts";
import { splitsToFill } from "./split-k.ts";
import { suitsTensorCores } from "./tensor-cores.ts";

/**
 * Among the variants for one kind of adapter, each loads fewer numbers for a multiply-add than the one before it, or
 * loads them from faster memory.
 */
const TILED_VARIANTS: readonly TiledMatmul[] = [
  {
    name: "naive",
    change: "Each invocation sums four outputs, and loads every number just to use it once.",
    registers: [1, 4],
    threads: [1, 1],
    source: "elements",
  },
  {
    name: "plain-tiles",
    change: "A workgroup copies 16 × 16 tiles of both operands into workgroup memory, in ordinary loops.",
    registers: [1, 4],
    threads: [16, 4],
    source: "staged elements",
  },
  {
    name: "registers-4x4",
    change: "Each holds 4 × 4 outputs in registers, so a number that it loads serves four of them.",
    registers: [4, 4],
    threads: [8, 8],
    source: "blocks",
  },
  {
    name: "staged-32",
    change: "Both ideas together: register tiles, fed from workgroup memory, for a 32 × 32 tile.",
    registers: [4, 4],
    threads: [8, 8],
    source: "staged",
  },
  {
    name: "staged-64",
    change: "The tile is 64 × 64, which halves the loads from the buffers.",
    registers: [4, 4],
    threads: [16, 16],
    source: "staged",
  },
  {
    name: "staged-128",
    change: "The tile is 128 × 128, with 8 × 8 outputs an invocation. It needs a large product to fill a GPU.",
    registers: [8, 8],
    threads: [16, 16],
    source: "staged",
  },
  {
    name: "staged-64-f16",
    change: "The staged operands are f16, for half the workgroup memory and traffic. Sums stay f32.",
    registers: [4, 4],
    threads: [16, 16],
    source: "staged",
    needs: "shader-f16",
    lossyTolerance: 2e-3,
  },
  ...([8, 16] as const).map(
    (size): TiledMatmul => ({
      name: `subgroup-matrix-${size}`,
      change: `Tensor cores multiply ${size} × ${size} matrices of f16 in one instruction. Sums stay f32.`,
      registers: [8, 4],
      threads: [8, 16],
      source: "subgroup matrices",
      needs: `subgroup-matrix-${size}`,
      lossyTolerance: 2e-3,
    }),
  ),
  {
    name: "vector-32",
    change: "For decoding, which has one row: 32 invocations read four rows of the weight side by side.",
    registers: [1, 4],
    threads: [1, 1],
    threadsPerSum: 32,
    source: "weight rows",
    accepts: isMatrixVector,
  },
  {
    name: "vector-128",
    change: "128 share those four rows, which suits long rows and few outputs.",
    registers: [1, 4],
    threads: [1, 1],
    threadsPerSum: 128,
    source: "weight rows",
    accepts: isMatrixVector,
  },
  {
    name: "vector-thread",
    change: "For decoding on CPUs: one invocation reads those four rows alone, with no barrier.",
    registers: [1, 4],
    threads: [1, 1],
    source: "weight rows",
    accepts: isMatrixVector,
  },
  {
    name: "registers-4x8",
    change: "For CPUs, which have no fast workgroup memory: registers alone, 4 × 8 outputs each.",
    registers: [4, 8],
    threads: [1, 1],
    source: "blocks",
  },
  {
    name: "registers-8x8",
    change: "With 8 × 8 outputs, each number loaded serves eight.",
    registers: [8, 8],
    threads: [1, 1],
    source: "blocks",
  },
  {
    name: "registers-16x16",
    change: "With 16 × 16 it serves sixteen, but compiles slowly and would overflow a GPU’s registers.",
    registers: [16, 16],
    threads: [1, 1],
    source: "blocks",
  },
  {
    name: "registers-64x16",
    change: "For NF4, whose weights are slow to dequantize: each one serves 64 rows.",
    registers: [64, 16],
    threads: [1, 1],
    source: "blocks",
    accepts: ({ quantized }) => quantized?.type === "nf4",
  },
];

/** Every variant. Plugins add theirs to this list. */
export const MATMUL_VARIANTS: MatmulVariant[] = [...TILED_VARIANTS];

/**
 * Sorts products into the kinds for which the tuner finds a winner each. An output counts as large if it fills a GPU
 * even with the largest tile.
 */
export function matmulSituation({ layout, m, n, groups }: MatmulSpec): string {
  if (groups !== undefined) return "grouped";
  return `${layout}, ${m === 1 ? "one row" : m * n >= 2 ** 19 ? "large" : "small"}`;
}

export function chooseMatmul(tuning: Tuning, spec: MatmulSpec): MatmulVariant {
  if (tuning.tensorCores && suitsTensorCores(spec)) return variantNamed(TILED_VARIANTS, tuning.tensorCores);
  const name = pinnedName(tuning, "matmul", matmulShape(spec), matmulSituation(spec));
  const pinned = name && variantNamed(MATMUL_VARIANTS, name);
  return pinned && covers(pinned, spec) ? pinned : variantNamed(TILED_VARIANTS, defaultVariant(tuning, spec));
}

/** The variants that could be the fastest for this product on some adapter, and that round no more than f32 does. */
export function matmulCandidates(spec: MatmulSpec): MatmulVariant[] {
  const isSuited = (variant: MatmulVariant): boolean => {
    if (variant.source === "own" || variant.isFromPlugin) return true;
    if (isMatrixVector(spec)) return variant.source === "weight rows";
    // A tile that is mostly outside the output wastes its work.
    const [rows, columns] = tileOf(variant);
    return variant.source !== "elements" && rows < 2 * Math.max(spec.m, 32) && columns < 2 * Math.max(spec.n, 32);
  };
  return MATMUL_VARIANTS.filter((variant) => covers(variant, spec) && !variant.lossyTolerance && isSuited(variant));
}

function defaultVariant(tuning: Tuning, spec: MatmulSpec): string {
  if (tuning.adapterClass === "software") return defaultOnCpu(tuning, spec);
  if (isMatrixVector(spec)) {
    const needsMoreThreads = threadsIn(spec, "vector-32") < 2 * FULL_GPU_THREADS && quadsIn(spec.k) >= 128;
    return needsMoreThreads ? "vector-128" : "vector-32";
  }
  // On Apple's GPUs, the caches already give the reuse that workgroup memory would. But staging also
  // dequantizes a weight once for a whole tile, where registers alone would do so once for every four rows.
  return tuning.adapterClass === "apple" && !spec.quantized ? "registers-4x4" : defaultOnGpu(spec);
}

function defaultOnCpu(tuning: Tuning, spec: MatmulSpec): string {
  if (isMatrixVector(spec)) return "vector-thread";
  const hasManyRows = spec.m >= 128 * (spec.groups ?? 1) && spec.m * spec.n * spec.k > 2 ** 26;
  if (spec.quantized?.type === "nf4" && hasManyRows && usesTextureCopies(tuning)) return "registers-64x16";
  // The larger tile takes four times as long to compile. That pays off where loads are slow or the product is large.
  const repays = !usesTextureCopies(tuning) || spec.m * spec.n * spec.k > 2 ** 23;
  return repays && Math.min(spec.m, spec.n) >= (spec.groups ? 96 : 48) ? "registers-16x16" : "registers-8x8";
}

/** A larger tile needs fewer loads, but makes fewer threads. This chooses the largest tile that still fills the GPU. */
function defaultOnGpu(spec: MatmulSpec): string {
  const fits = (name: string): boolean => Math.min(spec.m, spec.n) >= tileOf(variantNamed(TILED_VARIANTS, name))[0];
  const large = ["staged-128", "staged-64"].find((name) => fits(name) && threadsIn(spec, name) >= 2 * FULL_GPU_THREADS);
  if (large) return large;
  // If the sum is long, split-K may make enough threads for the 64 × 64 tile after all.
  const splits = (name: string): number => splitsToFill(spec, variantNamed(TILED_VARIANTS, name));
  const fills = (name: string): boolean => threadsIn(spec, name) * splits(name) >= FULL_GPU_THREADS;
  if (fits("staged-64") && splits("staged-64") > 1 && fills("staged-64")) return "staged-64";
  // A product that is small in every way, or thinner than the tile, takes the variant with the most threads.
  return fits("staged-32") && fills("staged-32") ? "staged-32" : "plain-tiles";
}

function threadsIn(spec: MatmulSpec, name: string): number {
  const variant = variantNamed(TILED_VARIANTS, name);
  return countTiles(spec, variant) * threadsOf(variant);
}

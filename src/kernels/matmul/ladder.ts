import { ceilDiv, LOOP_BUDGET } from "../kernel.ts";
import { pinnedName, type Rung, type Tuning, usesMirrors, variantNamed } from "../tuning.ts";
import { covers, type MatmulSpec, type MatmulVariant, matmulShape, type TiledMatmul, tileOf } from "./spec.ts";

/** Each rung loads fewer numbers per multiply-add than the one before it, or loads them from somewhere nearer. */
const TILED_RUNGS: readonly TiledMatmul[] = [
  {
    name: "naive",
    change: "Each invocation sums four outputs, and loads every number just to use it once.",
    registers: [1, 4],
    threads: [1, 1],
    source: "elements",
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
    change: "A workgroup copies its part of both operands into workgroup memory once, for a 32 × 32 tile.",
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
];

/** Plugins add to it. */
export const MATMUL_LADDER: MatmulVariant[] = [...TILED_RUNGS];

/** Whether split-K repays its second pass differs from card to card, so the tuner may turn it off for a shape. */
export const SPLIT_K_LADDER: readonly Rung[] = [
  { name: "to fill", change: "A product with few outputs cuts its sum into enough parts to occupy the adapter." },
  { name: "off", change: "Each tile sums all its terms, so there are no partial results to add." },
];

/** About this many tiles keep an adapter busy: workgroups on a GPU, vector lanes on a CPU. */
const ENOUGH_TILES = { software: 32, apple: 128, gpu: 128 };
const MIN_SPLIT_LENGTH = 256;
const MAX_SPLITS_FOR_SPEED = 32;

/** The tuner finds a winner for the small and the large of each layout. A large output fills a GPU with the largest tile. */
export function matmulSituation({ layout, m, n, groups }: MatmulSpec): string {
  if (groups !== undefined) return "grouped";
  return `${layout}, ${m === 1 ? "one row" : m * n >= 2 ** 19 ? "large" : "small"}`;
}

export function chooseMatmul(tuning: Tuning, spec: MatmulSpec): MatmulVariant {
  const name = pinnedName(tuning, "matmul", matmulShape(spec), matmulSituation(spec));
  const pinned = name && variantNamed(MATMUL_LADDER, name);
  return pinned && covers(pinned, spec) ? pinned : variantNamed(TILED_RUNGS, defaultVariant(tuning, spec));
}

function defaultVariant(tuning: Tuning, spec: MatmulSpec): string {
  const { adapterClass } = tuning;
  if (adapterClass === "software") {
    if (spec.m === 1) return "registers-4x8";
    // The larger tile takes four times as long to compile. That pays where loads are dear or the product is large.
    const repays = !usesMirrors(tuning) || spec.m * spec.n * spec.k >= 2 ** 27;
    return repays && Math.min(spec.m, spec.n) >= (spec.groups ? 96 : 48) ? "registers-16x16" : "registers-8x8";
  }
  if (adapterClass === "apple") return "registers-4x4"; // Its caches do what workgroup memory would.
  const fillsTheGpu = (name: string): boolean => {
    const variant = variantNamed(TILED_RUNGS, name);
    return Math.min(spec.m, spec.n) >= tileOf(variant)[0] && countTiles(spec, variant) >= ENOUGH_TILES.gpu;
  };
  return ["staged-128", "staged-64"].find(fillsTheGpu) ?? "staged-32";
}

/** The most tiles that the output can need. A group's last tile may be partly empty. */
export function countTiles({ layout, m, n, groups = 1 }: MatmulSpec, variant: TiledMatmul): number {
  const [rows, columns] = tileOf(variant);
  const down = layout === "tn" ? groups * ceilDiv(m, rows) : ceilDiv(m, rows) + groups - 1;
  return down * ceilDiv(n, columns);
}

/** Into how many parts to cut k: to occupy the adapter when the output is small, and to keep each loop short. */
export function chooseSplits(tuning: Tuning, spec: MatmulSpec, variant: MatmulVariant): number {
  if (variant.source === "own") return 1;
  const typicalK = spec.layout === "tn" ? spec.k / (spec.groups ?? 1) : spec.k;
  const toFill = ceilDiv(ENOUGH_TILES[tuning.adapterClass], countTiles(spec, variant));
  const isOff = pinnedName(tuning, "split-k", matmulShape(spec)) === "off";
  const forSpeed = isOff ? 1 : Math.min(toFill, Math.floor(typicalK / MIN_SPLIT_LENGTH), MAX_SPLITS_FOR_SPEED);
  const termsPerPass = variant.source === "elements" ? 1 : 4;
  return Math.max(forSpeed, ceilDiv(spec.k, termsPerPass * LOOP_BUDGET));
}

/**
 * WGSL that the matmul's variants share: which tile of the output a task owns, and how to reach the operands from it.
 *
 * This is also all that a grouped matmul needs. In a mixture of experts, each expert multiplies its own rows by its own
 * weight, and only the GPU knows how many rows each has. So one launch serves all the experts. It has enough tasks for
 * the worst case, and each task reads `offsets` to find its group. With tiles of 4 rows:
 *
 *   offsets    0            6    6         9
 *   rows of a  [0 1 2 3][4 5]    [6 7 8]
 *   tile       0        1        2             a tile never spans two groups, and any spare tile returns at once
 *   weight     b[0]     b[0]     b[2]          group 1 is empty
 *
 * For the weights' gradient (tn), the rows of a are the terms of the sum, so there the offsets cut k instead.
 *
 * Gale et al. 2022, "MegaBlocks: Efficient Sparse Training with Mixture-of-Experts", arXiv:2211.15841, solves the same
 * problem with block-sparse products.
 */
import { unroll } from "../kernel.ts";
import { type MatmulSpec, type TiledMatmul, tileOf } from "./spec.ts";

/**
 * Defines `locate`, which turns a tile's number into its rows, its columns and its range of k, and `store_quad`, which
 * stores a quad of results if it lies within c.
 */
export function locateTile(spec: MatmulSpec, variant: TiledMatmul): string {
  const { layout, groups, hasEvenGroups, isScaled, quantized } = spec;
  const [rows, columns] = tileOf(variant);
  // In a grouped product, tiles one above another may be in different groups and share no operand, so bands gain
  // little.
  const band = groups === undefined ? 8 : 1;
  const byRows = hasEvenGroups ? EVEN_GROUPS_CUT_ROWS : GROUPS_CUT_ROWS;
  const grouping = groups === undefined ? "" : layout === "tn" ? GROUPS_CUT_K : byRows;
  return /* wgsl */ `
    const TILE_ROWS = ${rows}u;
    const TILE_COLUMNS = ${columns}u;
    const BAND = ${band}u; // A band is this many rows of tiles.

    struct Tile { row: u32, row_end: u32, column: u32, k: u32, k_end: u32, b_start: u32, c_start: u32 }
    ${isScaled ? "var<private> unscale = 1.0;" : ""}

    fn locate(number: u32) -> Tile {
      let split = number / params.tiles;
      // Tiles are numbered down each column of a band, and not along whole rows. Tiles that run at the same time then
      // share their operands, and find them in the cache.
      let across = ceil_div(params.n, TILE_COLUMNS);
      let in_split = number - split * params.tiles;
      let band_start = in_split / (BAND * across) * BAND;
      let band_height = min(BAND, params.tiles / across - band_start);
      let in_band = in_split - band_start * across;
      let right = in_band / band_height;
      var down = band_start + in_band - right * band_height;
      var tile = Tile(0, params.m, right * TILE_COLUMNS, 0, params.k, 0, split * params.c_quads);
      ${grouping}${quantized ? "\ntile.b_start += params.b_skip;" : ""}
      ${isScaled ? "unscale = 1 / (load_a_scaler(0) * load_b_scaler(0));" : ""}
      tile.row += down * TILE_ROWS;

      // Each split sums its own range of k into its own copy of c.
      let length = 4 * ceil_div(tile.k_end - tile.k, 4 * params.splits);
      tile.k += split * length;
      tile.k_end = min(tile.k_end, tile.k + length);
      return tile;
    }

    fn store_quad(tile: Tile, row: u32, quad: u32, sum: vec4f) {
      if (row < tile.row_end && quad < params.c_pitch) {
        store_c(tile.c_start + row * params.c_pitch + quad, trim(${isScaled ? "unscale * " : ""}sum, quad, params.n));
      }
    }`;
}

const GROUPS_CUT_ROWS = /* wgsl */ `
  // Step over the tiles of the earlier groups. A spare tile ends up past the last group's rows, and so has no work.
  for (var group = 0u; group < params.groups; group++) {
    tile.row = load_offsets(group);
    tile.row_end = load_offsets(group + 1);
    tile.b_start = group * params.group_quads;
    let tiles_in_group = ceil_div(tile.row_end - tile.row, TILE_ROWS);
    if (down < tiles_in_group || group + 1 == params.groups) { break; }
    down -= tiles_in_group;
  }`;

const EVEN_GROUPS_CUT_ROWS = /* wgsl */ `
  let tiles_in_group = ceil_div(params.m / params.groups, TILE_ROWS);
  let group = min(down / tiles_in_group, params.groups - 1);
  down -= group * tiles_in_group;
  tile.row = load_offsets(group);
  tile.row_end = load_offsets(group + 1);
  tile.b_start = group * params.group_quads;`;

const GROUPS_CUT_K = /* wgsl */ `
  let group = down / ceil_div(params.m, TILE_ROWS);
  down %= ceil_div(params.m, TILE_ROWS);
  tile.k = load_offsets(group);
  tile.k_end = load_offsets(group + 1);
  tile.c_start += group * params.group_quads;`;

/** Defines `a_at` and `b_at`, which hide the layout. Both are zero outside their matrix, or past the end of the sum. */
export function elementLoaders({ layout }: MatmulSpec): string {
  const a =
    layout === "tn" ? "load_a(k * params.a_pitch + row / 4)[row % 4]" : "load_a(row * params.a_pitch + k / 4)[k % 4]";
  const b =
    layout === "nt"
      ? "load_b(tile.b_start + column * params.b_pitch + k / 4)[k % 4]"
      : "load_b(tile.b_start + k * params.b_pitch + column / 4)[column % 4]";
  return /* wgsl */ `
    fn a_at(tile: Tile, row: u32, k: u32) -> f32 {
      if (row >= tile.row_end || k >= tile.k_end) { return 0; }
      return ${a};
    }

    fn b_at(tile: Tile, k: u32, column: u32) -> f32 {
      if (k >= tile.k_end || column >= params.n) { return 0; }
      return ${b};
    }`;
}

/**
 * Defines `a_block` and `b_block`, which hide the layout. Both return 4 × 4 numbers as four quads:
 *
 *   a_block(…)[i]   four terms of the sum, for output row i
 *   b_block(…)[i]   term i of the sum, for four output columns
 *
 * Terms past the end of the sum are zero in a, so b may repeat its last term there. Rows and columns past the edge also
 * repeat the last one, and their results are never stored. Clamping the index like this avoids a branch.
 */
export function blockLoaders({ layout }: MatmulSpec): string {
  const alongK = (operand: string, start: string, first: string, end: string): string =>
    block((i) => `load_${operand}(${start}min(${first} + ${i}, ${end} - 1) * params.${operand}_pitch + k / 4)`);
  const termAt = (operand: string, start: string, first: string, i: number): string => {
    const row = `min(k + ${i}, tile.k_end - 1) * params.${operand}_pitch`;
    return `load_${operand}(${start}${row} + min(${first} / 4, params.${operand}_pitch - 1))`;
  };
  const a =
    layout === "tn"
      ? `transpose(${block((i) => `select(vec4f(0), ${termAt("a", "", "row", i)}, k + ${i} < tile.k_end)`)})`
      : alongK("a", "", "row", "tile.row_end");
  const b =
    layout === "nt"
      ? `transpose(${alongK("b", "tile.b_start + ", "column", "params.n")})`
      : block((i) => termAt("b", "tile.b_start + ", "column", i));
  return /* wgsl */ `
    fn a_block(tile: Tile, row: u32, k: u32) -> mat4x4f {
      return ${a};
    }

    fn b_block(tile: Tile, column: u32, k: u32) -> mat4x4f {
      return ${b};
    }`;
}

export function block(quad: (index: number) => string): string {
  return `mat4x4f(\n${unroll(4, quad, ",\n")}\n)`;
}

/** WGSL that every matmul variant shares: which tile a task owns, and how to reach the operands from it. */
import { unroll } from "../kernel.ts";
import { type MatmulSpec, type TiledMatmul, tileOf } from "./spec.ts";

/** Defines `locate`, which turns a tile's number into its rows, its columns and its part of the sum. */
export function locateTile({ layout, groups, isScaled }: MatmulSpec, variant: TiledMatmul): string {
  const [rows, columns] = tileOf(variant);
  // In a grouped product, tiles that lie one above another may be of different groups, and then share nothing.
  const band = groups === undefined ? 8 : 1;
  const grouping = groups === undefined ? "" : layout === "tn" ? GROUPS_CUT_K : GROUPS_CUT_ROWS;
  return /* wgsl */ `
    const TILE_ROWS = ${rows}u;
    const TILE_COLUMNS = ${columns}u;
    const BAND = ${band}u; // rows of tiles

    struct Tile { row: u32, row_end: u32, column: u32, k: u32, k_end: u32, b_start: u32, c_start: u32 }
    ${isScaled ? "var<private> unscale = 1.0;" : ""}

    fn locate(number: u32) -> Tile {
      let split = number / params.tiles;
      // Tiles are numbered down each column of a band, so those that run together find each other's operands in the cache.
      let across = ceil_div(params.n, TILE_COLUMNS);
      let in_split = number - split * params.tiles;
      let band_start = in_split / (BAND * across) * BAND;
      let band_height = min(BAND, params.tiles / across - band_start);
      let in_band = in_split - band_start * across;
      let right = in_band / band_height;
      var down = band_start + in_band - right * band_height;
      var tile = Tile(0, params.m, right * TILE_COLUMNS, 0, params.k, 0, split * params.c_quads);
      ${grouping}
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
  // Step over the tiles of the groups before ours. A spare tile ends up past the last group's rows.
  for (var group = 0u; group < params.groups; group++) {
    tile.row = load_offsets(group);
    tile.row_end = load_offsets(group + 1);
    tile.b_start = group * params.group_quads;
    let tiles_in_group = ceil_div(tile.row_end - tile.row, TILE_ROWS);
    if (down < tiles_in_group || group + 1 == params.groups) { break; }
    down -= tiles_in_group;
  }`;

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
 * Defines `a_block` and `b_block`, which hide the layout. Both return 4×4 numbers as four quads:
 * a_block(…)[i] is four terms of output row i, and b_block(…)[i] is term i of four output columns.
 * Terms past the end of the sum are zero in a, so b may repeat its last. Rows and columns past the edge also repeat
 * the last, and are never stored.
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

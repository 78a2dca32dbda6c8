/**
 * The matrix-vector product (GEMV) of decoding. With one row there is nothing for a tile to reuse: each weight is read
 * once, so the time is that of streaming the matrix from memory. A GPU does that well only if many threads read at
 * once and neighbours read neighbouring addresses, so a workgroup shares the sum of each output.
 */
import { oneWorkgroupEach, unroll } from "../kernel.ts";
import { eachOf, teamReduction } from "../rows.ts";
import { type MatmulSpec, type TiledMatmul, threadsOf } from "./spec.ts";

/** So few rows would leave any tile nearly empty. */
const FEW_ROWS = 3;

/** In a mixture of experts, each of a token's rows goes to a matrix of its own. */
export function isMatrixVector({ layout, m, groups = 1 }: MatmulSpec): boolean {
  return layout === "nt" && m <= Math.max(FEW_ROWS, groups);
}

export function matrixVector(_spec: MatmulSpec, variant: TiledMatmul): string {
  const eachQuad = (line: (quad: number) => string): string => unroll(variant.registers[1] / 4, line);
  const fourRows = (j: number): string => `mat4x4f(${unroll(4, (i) => `load_b(starts_${j}[${i}] + terms)`, ", ")})`;
  return /* wgsl */ `
    ${teamReduction(oneWorkgroupEach(1, threadsOf(variant)), "sum", "vec4f")}

    // Where four rows of the weight start. Rows past the edge repeat the last, and are never stored.
    fn row_starts(tile: Tile, quad: u32) -> vec4u {
      return tile.b_start + min(columns_of(tile.column / 4 + quad), vec4u(params.n - 1)) * params.b_pitch;
    }

    // One team owns ${variant.registers[1]} outputs of one row, and its invocations take the quads of the sum in turn.
    fn run(task: u32) {
      let tile = locate(task);
      if (tile.row >= tile.row_end) { return; }
      ${eachQuad((j) => `let starts_${j} = row_starts(tile, ${j});\nvar sums_${j} = vec4f(0);`)}
      ${eachOf("step", "ceil_div(tile.k_end - min(tile.k, tile.k_end), 4)")} {
        let terms = tile.k / 4 + step;
        let x = load_a(tile.row * params.a_pitch + terms);
        // A vector times a matrix is its dot product with each of the four quads.
        ${eachQuad((j) => `sums_${j} += x * ${fourRows(j)};`)}
      }
      ${eachQuad((j) => `let totals_${j} = team_sum(sums_${j});`)}
      if (lane == 0) {
        ${eachQuad((j) => `store_quad(tile, tile.row, tile.column / 4 + ${j}, totals_${j});`)}
      }
    }`;
}

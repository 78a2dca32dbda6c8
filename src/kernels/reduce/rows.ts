/** The sum or the maximum of each row, like `x.sum(dim=-1, keepdim=True)`. ../rows.ts explains the technique. */
import { type Kernel, quadsIn } from "../kernel.ts";
import { reduction, rowGrid } from "../rows.ts";
import type { Tuning } from "../tuning.ts";

const KINDS = {
  sum: { start: "0.0", combine: "total + values", fold: "sum4(total)" },
  max: { start: "-3.4e38", combine: "max(total, values)", fold: "max(max(total.x, total.y), max(total.z, total.w))" },
};

/** [rows, width] → [rows, 1] */
export function rowReductionKernel(
  kind: "sum" | "max",
  rows: number,
  width: number,
  tuning: Tuning,
): Kernel<"x" | "y"> {
  const grid = rowGrid(tuning, rows, quadsIn(width));
  const { start, combine, fold } = KINDS[kind];
  return {
    name: `row-${kind}`,
    buffers: { x: "read quads", y: "write quads" },
    sizes: { width, quads: quadsIn(width) },
    grid,
    code: () => /* wgsl */ `
      ${reduction(grid, kind)}

      // One task owns one row.
      fn run(row: u32) {
        var total = vec4f(${start});
        for (var quad = lane; quad < params.quads; quad += THREADS_PER_TASK) {
          let is_inside = columns_of(quad) < vec4u(params.width);
          let values = select(vec4f(${start}), load_x(row * params.quads + quad), is_inside);
          total = ${combine};
        }
        let result = reduce_${kind}(${fold});
        if (lane == 0) { store_y(row, vec4f(result, 0, 0, 0)); }
      }`,
    flops: rows * width,
  };
}

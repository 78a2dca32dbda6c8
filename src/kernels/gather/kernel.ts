/**
 * `torch.gather` along each row, and its gradient. The indices are whole numbers that are held as floats.
 *
 *   y[r, i] = x[r, index[r, i]]        d_x[r, c] = Σ d_y[r, i], over every i with index[r, i] = c
 *
 * PyTorch takes that gradient with atomic additions, which WebGPU lacks. Here each element of d_x looks through its
 * row's indices for itself.
 */
import type { Range } from "../../util/math.ts";
import { type Kernel, oneThreadEach, quadsIn } from "../kernel.ts";

/** x is [rows, width], and the index and y are [rows, picks]. */
export interface GatherSpec {
  rows: number;
  width: number;
  picks: number;
}

export function gatherKernel({ rows, width, picks }: GatherSpec): Kernel<"x" | "index" | "y"> {
  return {
    name: "gather",
    buffers: { x: "read quads", index: "read quads", y: "write quads" },
    sizes: { picks, quads: quadsIn(picks), source_quads: quadsIn(width) },
    grid: oneThreadEach(rows * quadsIn(picks)),
    code: () => /* wgsl */ `
      fn element(row: u32, column: u32) -> f32 { return load_x(row * params.source_quads + column / 4)[column % 4]; }

      // One invocation owns one quad of y.
      fn run(task: u32) {
        let row = task / params.quads;
        let at = vec4u(load_index(task));
        let value = vec4f(element(row, at.x), element(row, at.y), element(row, at.z), element(row, at.w));
        store_y(task, trim(value, task % params.quads, params.picks));
      }`,
    flops: 0,
    sparseBytes: 12 * rows * picks,
  };
}

/** The gradient from one `window` of each row's picks, which bounds the loop. */
export function gatherGradientKernel(spec: GatherSpec, window: Range): Kernel<"d_y" | "index" | "d_x"> {
  const { rows, width, picks } = spec;
  return {
    name: "gather-dx",
    buffers: { d_y: "read quads", index: "read quads", d_x: "write quads" },
    sizes: { first: window.start, end: window.start + window.count, quads: quadsIn(width), pick_quads: quadsIn(picks) },
    grid: oneThreadEach(rows * quadsIn(width)),
    code: () => /* wgsl */ `
      // One invocation owns one quad of d_x.
      fn run(task: u32) {
        let columns = columns_of(task % params.quads);
        var sum = vec4f(0);
        for (var pick = params.first; pick < params.end; pick++) {
          let at = task / params.quads * params.pick_quads + pick / 4;
          let column = u32(load_index(at)[pick % 4]);
          sum += select(vec4f(0), vec4f(load_d_y(at)[pick % 4]), columns == vec4u(column));
        }
        store_d_x(task, sum);
      }`,
    flops: rows * width * window.count,
  };
}

/** Turns whole numbers that are held as floats, [rows, width], into the unpadded integers that an embedding reads. */
export function idsKernel(rows: number, width: number): Kernel<"x" | "ids"> {
  return {
    name: "to-ids",
    buffers: { x: "read quads", ids: "write ints" },
    sizes: { width, quads: quadsIn(width) },
    grid: oneThreadEach(rows * width),
    code: () => /* wgsl */ `
      fn run(task: u32) {
        let column = task % params.width;
        store_ids(task, u32(load_x(task / params.width * params.quads + column / 4)[column % 4]));
      }`,
    flops: 0,
  };
}

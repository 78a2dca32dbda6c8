/**
 * A strided copy, which is what PyTorch's `contiguous()` does. PyTorch slices and transposes a tensor for free, by
 * changing its strides. Our kernels expect padded rows that lie one after another, so here those ops copy. Number the
 * elements of x in order, without the padding. The element of y at the index (i, j, …) is then:
 *
 *   x[(i − first₀) · stride₀ + (j − first₁) · stride₁ + … + offset]
 *
 * Where an index is outside its dimension's window, y is zero, which is how the gradient of a slice is padded.
 */
import { product, type Range } from "../../util/math.ts";
import { type Kernel, oneThreadEach, quadsIn, unroll } from "../kernel.ts";

export interface StridedSpec {
  /** For each dimension of y: its size, the stride in x of one step along it, and the indices that are not zero. */
  dims: readonly { size: number; stride: number; window: Range }[];
  offset: number;
  /** The length of the rows of x. */
  sourceWidth: number;
}

export function stridedCopyKernel({ dims, offset, sourceWidth }: StridedSpec): Kernel<"x" | "y"> {
  const last = dims.length - 1;
  const { size: width, stride: innerStride, window: inner } = dims[last];
  // A quad of y is a whole quad of x if it runs along a row of x, and nothing shifts it off a multiple of four.
  const shifts = [offset, sourceWidth, inner.start, inner.count, ...dims.slice(0, last).map(({ stride }) => stride)];
  const movesQuads = innerStride === 1 && shifts.every((shift) => shift % 4 === 0);
  const sizesOfDims = dims.flatMap(({ size, stride, window }, dim) =>
    Object.entries({ size, stride, first: window.start, count: window.count }).map(([name, value]) => [
      `${name}_${dim}`,
      value,
    ]),
  );
  const outerIndex = (dim: number): string => /* wgsl */ `
    let index_${dim} = rest % params.size_${dim} - params.first_${dim}; // One before the window wraps around.
    rest /= params.size_${dim};
    start += index_${dim} * params.stride_${dim};
    is_inside = is_inside && index_${dim} < params.count_${dim};`;
  return {
    name: "strided-copy",
    buffers: { x: "read quads", y: "write quads" },
    sizes: { offset, source_width: sourceWidth, quads: quadsIn(width), ...Object.fromEntries(sizesOfDims) },
    grid: oneThreadEach(product(dims.slice(0, last).map(({ size }) => size)) * quadsIn(width)),
    code: () => /* wgsl */ `
      fn element(index: u32) -> f32 {
        let column = index % params.source_width;
        return load_x(index / params.source_width * ceil_div(params.source_width, 4) + column / 4)[column % 4];
      }

      // One invocation owns one quad of y.
      fn run(task: u32) {
        var rest = task / params.quads;
        var start = params.offset;
        var is_inside = true;
        ${unroll(last, (step) => outerIndex(last - 1 - step))}
        let columns = columns_of(task % params.quads) - params.first_${last};
        let is_kept = vec4<bool>(is_inside) & (columns < vec4u(params.count_${last}));
        let at = select(vec4u(0), start + columns * params.stride_${last}, is_kept);
        let value = ${movesQuads ? "load_x(at.x / 4)" : "vec4f(element(at.x), element(at.y), element(at.z), element(at.w))"};
        store_y(task, select(vec4f(0), value, is_kept));
      }`,
    flops: 0,
  };
}

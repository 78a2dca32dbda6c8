/**
 * QK-norm, and the copies that cut a stacked QKV projection into its heads.
 *
 * Attention's scores can grow during training until the softmax saturates and the loss diverges. QK-norm bounds them by
 * normalising each head of the queries and keys before their dot product. Here that norm is an RMSNorm (see
 * norm/kernel.ts). One launch moves some consecutive heads of every token, and norms each on the way if asked:
 *
 *   x   [q0 q1 q2 q3 k0 k1 v0 v1]     from: { of: 8, first: 4 }, heads: 2
 *   y   [k0 k1 .. ..]                 to:   { of: 4, first: 0 }
 *
 * Dehghani et al. 2023, "Scaling Vision Transformers to 22 Billion Parameters", arXiv:2302.05442.
 */
import { type Kernel, oneThreadEach } from "../kernel.ts";

export interface HeadsSpec {
  tokens: number;
  heads: number;
  /** A multiple of 4. */
  headDim: number;
  /** For x and for y: how many heads a token has there, and which of them is the first to be moved. */
  from: { of: number; first: number };
  to: { of: number; first: number };
  /** The norm's ε. Without it, the heads are only copied. */
  eps?: number;
  /** The norm multiplies by this plus the gain. */
  gainOffset?: number;
}

function paramsOf({ heads, headDim, from, to, eps = 0, gainOffset = 0 }: HeadsSpec): Pick<Kernel, "sizes" | "scalars"> {
  const sizes = { heads, quads: headDim / 4, x_heads: from.of, x_first: from.first, y_heads: to.of, y_first: to.first };
  return { sizes, scalars: { eps, gain_offset: gainOffset } };
}

const FIND_HEAD = /* wgsl */ `
  let x_start = (token * params.x_heads + params.x_first + head) * params.quads;
  let y_start = (token * params.y_heads + params.y_first + head) * params.quads;`;

/** A head of 256 would not fit in registers, so each kernel reads its head twice, and the second time from the cache. */
function normFunctions(headDim: number): string {
  return /* wgsl */ `
    fn gain_at(quad: u32) -> vec4f { return params.gain_offset + load_gain(quad); }

    // 1 over the root mean square of the head that starts here.
    fn scale_of(start: u32) -> f32 {
      var squares = vec4f(0);
      for (var j = 0u; j < params.quads; j++) {
        let x = load_x(start + j);
        squares += x * x;
      }
      return inverseSqrt(sum4(squares) / ${headDim} + params.eps);
    }`;
}

export function headsKernel(spec: HeadsSpec): Kernel<"x" | "gain" | "y"> {
  const isNormed = spec.eps !== undefined;
  return {
    ...paramsOf(spec),
    name: isNormed ? "head-norm" : "head-copy",
    buffers: { x: "read quads", gain: isNormed ? "read quads" : undefined, y: "write quads" },
    grid: oneThreadEach(spec.tokens * spec.heads),
    code: () => /* wgsl */ `
      ${isNormed ? normFunctions(spec.headDim) : ""}

      // One invocation owns one head of one token.
      fn run(task: u32) {
        let token = task / params.heads;
        let head = task % params.heads;
        ${FIND_HEAD}
        ${isNormed ? "let scale = scale_of(x_start);" : ""}
        for (var j = 0u; j < params.quads; j++) {
          store_y(y_start + j, load_x(x_start + j)${isNormed ? " * scale * gain_at(j)" : ""});
        }
      }`,
    flops: isNormed ? 4 * spec.tokens * spec.heads * spec.headDim : 0,
  };
}

/**
 * The norm's backward pass. It leaves each head's scale in `scales`, [tokens · heads], for the kernel below. A plain
 * copy needs no such kernel, since its gradient is the opposite copy.
 */
export function headNormGradientKernel(spec: HeadsSpec): Kernel<"x" | "gain" | "d_y" | "d_x" | "scales"> {
  const { tokens, heads, headDim } = spec;
  return {
    ...paramsOf(spec),
    name: "head-norm-dx",
    buffers: { x: "read quads", gain: "read quads", d_y: "read quads", d_x: "write quads", scales: "write floats" },
    grid: oneThreadEach(tokens * heads),
    code: () => /* wgsl */ `
      ${normFunctions(headDim)}

      // One invocation owns one head of one token.
      fn run(task: u32) {
        let token = task / params.heads;
        let head = task % params.heads;
        ${FIND_HEAD}
        let scale = scale_of(x_start);
        store_scales(task, scale);
        var products = vec4f(0);
        for (var j = 0u; j < params.quads; j++) { products += load_d_y(y_start + j) * gain_at(j) * load_x(x_start + j); }
        let along = sum4(products) * scale * scale / ${headDim};
        for (var j = 0u; j < params.quads; j++) {
          store_d_x(x_start + j, scale * (load_d_y(y_start + j) * gain_at(j) - load_x(x_start + j) * along));
        }
      }`,
    flops: 9 * tokens * heads * headDim,
  };
}

/** `d_gains` is [tokens, headDim]: each token's share of the gain's gradient, which is the sum over its heads. */
export function headGainGradientKernel(spec: HeadsSpec): Kernel<"x" | "d_y" | "scales" | "d_gains"> {
  const { tokens, heads, headDim } = spec;
  return {
    ...paramsOf(spec),
    name: "head-norm-dgain",
    buffers: { x: "read quads", d_y: "read quads", scales: "read floats", d_gains: "write quads" },
    grid: oneThreadEach((tokens * headDim) / 4),
    code: () => /* wgsl */ `
      // One invocation owns one quad of one token's share.
      fn run(task: u32) {
        let token = task / params.quads;
        let j = task % params.quads;
        var sum = vec4f(0);
        for (var head = 0u; head < params.heads; head++) {
          ${FIND_HEAD}
          sum += load_d_y(y_start + j) * load_x(x_start + j) * load_scales(token * params.heads + head);
        }
        store_d_gains(task, sum);
      }`,
    flops: 3 * tokens * heads * headDim,
  };
}

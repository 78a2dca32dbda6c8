/**
 * Activation functions, and the gated linear units (GLUs) that are built on them.
 *
 * GELU, SiLU and ReLU all have the form x · Φ(x), where Φ is a cumulative distribution function that rises from 0 to 1.
 * So one kernel serves them all, and their derivative is always Φ(x) + x · Φ′(x).
 *
 * A gated MLP projects its input twice, and lets one projection decide how much of the other passes. That learns better
 * than a plain MLP of the same cost. One kernel does both steps, so the activation is never stored:
 *
 *   SwiGLU   y = SiLU(gate) · up     in Llama and Mixtral
 *   GEGLU    y = GELU(gate) · up
 *   ReGLU    y = ReLU(gate) · up
 *
 * Hendrycks and Gimpel 2016, "Gaussian Error Linear Units (GELUs)", arXiv:1606.08415.
 * Shazeer 2020, "GLU Variants Improve Transformer", arXiv:2002.05202.
 */
import { type Kernel, oneThreadEach, quadsIn } from "../kernel.ts";

export const SIGMOID = /* wgsl */ `
  // exp only ever gets a negative argument, so it cannot overflow.
  fn sigmoid(x: vec4f) -> vec4f {
    let small = exp(-abs(x));
    return select(small, vec4f(1), x >= vec4f(0)) / (1 + small);
  }`;

/**
 * Which Φ to use. "erf" is the normal distribution, which gives the exact GELU, and "tanh" is the approximation of it
 * that GPT-2 and DiT use. "logistic" gives SiLU, and "step" gives ReLU.
 */
export type GeluForm = "erf" | "tanh" | "logistic" | "step";

/** Each defines Φ as `cdf` and its derivative as `density`. */
export const GELU_FORMS: Record<GeluForm, string> = {
  erf: /* wgsl */ `
    fn density(x: vec4f) -> vec4f { return 0.39894228 * exp(-0.5 * x * x); }

    // WGSL has no erf. This is formula 26.2.17 of Abramowitz and Stegun, good to 7.5e-8.
    fn cdf(x: vec4f) -> vec4f {
      let t = 1 / (1 + 0.2316419 * abs(x));
      let series = t * (0.31938153 + t * (-0.356563782 + t * (1.781477937 + t * (-1.821255978 + t * 1.330274429))));
      let tail = density(x) * series;
      return select(tail, 1 - tail, x >= vec4f(0));
    }`,
  tanh: /* wgsl */ `
    ${SIGMOID}

    // (1 + tanh(u)) / 2 equals sigmoid(2u). The sigmoid is used because some GPUs' tanh overflows.
    fn cdf(x: vec4f) -> vec4f { return sigmoid(1.59576912 * (x + 0.044715 * x * x * x)); }
    fn density(x: vec4f) -> vec4f { return cdf(x) * cdf(-x) * 1.59576912 * (1 + 0.134145 * x * x); }`,
  logistic: /* wgsl */ `
    ${SIGMOID}

    fn cdf(x: vec4f) -> vec4f { return sigmoid(x); }
    fn density(x: vec4f) -> vec4f { return sigmoid(x) * sigmoid(-x); }`,
  step: /* wgsl */ `
    fn cdf(x: vec4f) -> vec4f { return select(vec4f(0), vec4f(1), x > vec4f(0)); }
    fn density(x: vec4f) -> vec4f { return vec4f(0); }`,
};

const GLU_NAMES: Record<GeluForm, string> = { logistic: "swiglu", erf: "geglu", tanh: "geglu", step: "reglu" };

/** A row of `gate_up` is twice as long as a row of y, so each earlier row moves the gate on by one more row of y. */
const LOAD_GATE_AND_UP = /* wgsl */ `
  let at = task + task / params.quads * params.quads;
  let gate = load_gate_up(at);
  let up = load_gate_up(at + params.quads);`;

/** y = activation(gate) · up. A row of `gate_up` is `width` gates and then as many ups, each padded to whole quads. */
export function gluKernel(rows: number, width: number, form: GeluForm): Kernel<"gate_up" | "y"> {
  return {
    name: GLU_NAMES[form],
    buffers: { gate_up: "read quads", y: "write quads" },
    sizes: { quads: quadsIn(width) },
    grid: oneThreadEach(rows * quadsIn(width)),
    code: () => /* wgsl */ `
      ${GELU_FORMS[form]}

      // One invocation owns one quad of y.
      fn run(task: u32) {
        ${LOAD_GATE_AND_UP}
        store_y(task, gate * cdf(gate) * up);
      }`,
    flops: 5 * rows * width,
  };
}

export function gluGradientKernel(
  rows: number,
  width: number,
  form: GeluForm,
): Kernel<"gate_up" | "d_y" | "d_gate_up"> {
  return {
    name: `${GLU_NAMES[form]}-dx`,
    buffers: { gate_up: "read quads", d_y: "read quads", d_gate_up: "write quads" },
    sizes: { quads: quadsIn(width) },
    grid: oneThreadEach(rows * quadsIn(width)),
    code: () => /* wgsl */ `
      ${GELU_FORMS[form]}

      // One invocation owns a quad of gates and its quad of ups.
      fn run(task: u32) {
        ${LOAD_GATE_AND_UP}
        let open = cdf(gate);
        let d_y = load_d_y(task);
        store_d_gate_up(at, d_y * up * (open + gate * density(gate)));
        store_d_gate_up(at + params.quads, d_y * gate * open);
      }`,
    flops: 10 * rows * width,
  };
}

export function geluKernel(quads: number, form: GeluForm): Kernel<"x" | "y"> {
  return {
    name: "gelu",
    buffers: { x: "read quads", y: "write quads" },
    sizes: {},
    grid: oneThreadEach(quads),
    code: () => /* wgsl */ `
      ${GELU_FORMS[form]}

      fn run(quad: u32) {
        let x = load_x(quad);
        store_y(quad, x * cdf(x));
      }`,
    flops: 40 * quads,
  };
}

export function geluGradientKernel(quads: number, form: GeluForm): Kernel<"x" | "d_y" | "d_x"> {
  return {
    name: "gelu-dx",
    buffers: { x: "read quads", d_y: "read quads", d_x: "write quads" },
    sizes: {},
    grid: oneThreadEach(quads),
    code: () => /* wgsl */ `
      ${GELU_FORMS[form]}

      fn run(quad: u32) {
        let x = load_x(quad);
        store_d_x(quad, load_d_y(quad) * (cdf(x) + x * density(x)));
      }`,
    flops: 80 * quads,
  };
}

/**
 * One kernel for any elementwise formula, with broadcasting. The formula arrives as a list of steps, and each step
 * becomes one line of WGSL. So `relu(x · gain + 1)`, for x [rows, width] and gain [width], is:
 *
 *   let v0 = load_x0(task);
 *   let v1 = load_x1(quad);       broadcast: every row reads the same gain
 *   let v2 = v0 * v1;
 *   let v3 = vec4f(params.c3);
 *   let v4 = v2 + v3;
 *   let v5 = max(v4, vec4f(0));
 *
 * The values in between stay in registers. That matters because such a kernel does almost no arithmetic, so its time is
 * that of its loads and stores. graph/elementwise.ts decides which ops share a kernel.
 */
import { product } from "../../util/math.ts";
import { GELU_FORMS, SIGMOID } from "../activation/kernel.ts";
import { type Binding, type Kernel, oneThreadEach, quadsIn } from "../kernel.ts";

/** Each function as WGSL, from the names of its arguments, which are quads. A comparison gives 1 or 0. */
const FUNCTIONS = {
  identity: (x) => x,
  add: (a, b) => `${a} + ${b}`,
  sub: (a, b) => `${a} - ${b}`,
  mul: (a, b) => `${a} * ${b}`,
  div: (a, b) => `${a} / ${b}`,
  maximum: (a, b) => `max(${a}, ${b})`,
  minimum: (a, b) => `min(${a}, ${b})`,
  eq: (a, b) => `vec4f(${a} == ${b})`,
  gt: (a, b) => `vec4f(${a} > ${b})`,
  where: (condition, a, b) => `select(${b}, ${a}, ${condition} != vec4f(0))`,
  relu: (x) => `max(${x}, vec4f(0))`,
  abs: (x) => `abs(${x})`,
  sign: (x) => `sign(${x})`,
  exp: (x) => `exp(${x})`,
  log: (x) => `log(${x})`,
  sqrt: (x) => `sqrt(${x})`,
  rsqrt: (x) => `inverseSqrt(${x})`,
  // WGSL's pow is exp2(y · log2(x)), which need not give 0 at 0.
  pow: (x, y) => `select(pow(${x}, ${y}), vec4f(0), (${x} == vec4f(0)) & (${y} > vec4f(0)))`,
  sin: (x) => `sin(${x})`,
  cos: (x) => `cos(${x})`,
  // Some GPUs' tanh overflows, and in f32 it is already 1 at 10.
  tanh: (x) => `tanh(clamp(${x}, vec4f(-10), vec4f(10)))`,
  sigmoid: (x) => `sigmoid(${x})`,
  logSigmoid: (x) => `min(${x}, vec4f(0)) - log(1 + exp(-abs(${x})))`,
  normalCdf: (x) => `cdf(${x})`,
  normalDensity: (x) => `density(${x})`,
} satisfies Record<string, (...args: string[]) => string>;

export type ElementwiseFunction = keyof typeof FUNCTIONS;

/** A step loads the next input, or is a constant, or applies a function to the results of earlier steps. */
export type Step =
  { loads: readonly number[] } | { constant: number } | { applies: ElementwiseFunction; to: readonly number[] };

/** The inputs are the buffers x0, x1 and so on, and the last step's result goes to y, which has this `shape`. */
export function elementwiseKernel(shape: readonly number[], steps: readonly Step[]): Kernel {
  const [rows, width] = [product(shape.slice(0, -1)), shape.at(-1) ?? 1];
  const loads = steps.filter((step) => "loads" in step);
  const functions = steps.flatMap((step) => ("applies" in step ? step.applies : []));
  const inputs = loads.map((_, input): [string, Binding] => [`x${input}`, "read quads"]);
  const constants = steps.flatMap((step, at) => ("constant" in step ? [[`c${at}`, step.constant]] : []));
  const expressionOf = (step: Step, at: number): string => {
    if ("loads" in step) return broadcastLoad(`x${loads.indexOf(step)}`, step.loads, shape);
    if ("constant" in step) return `vec4f(params.c${at})`;
    const write: (...args: string[]) => string = FUNCTIONS[step.applies];
    return write(...step.to.map((earlier) => `v${earlier}`));
  };
  return {
    name: "elementwise",
    buffers: { ...Object.fromEntries(inputs), y: "write quads" },
    sizes: { width, quads: quadsIn(width) },
    scalars: Object.fromEntries(constants),
    grid: oneThreadEach(rows * quadsIn(width)),
    code: () => /* wgsl */ `
      ${functions.includes("sigmoid") ? SIGMOID : ""}
      ${functions.some((name) => name.startsWith("normal")) ? GELU_FORMS.erf : ""}

      // One invocation owns one quad of y.
      fn run(task: u32) {
        let row = task / params.quads;
        let quad = task % params.quads;
        ${steps.map((step, at) => `let v${at} = ${expressionOf(step, at)};`).join("\n")}
        store_y(task, trim(v${steps.length - 1}, quad, params.width));
      }`,
    flops: functions.length * rows * width,
  };
}

/** WGSL that loads the quad of an input that belongs with the task's quad of the result. */
function broadcastLoad(name: string, own: readonly number[], result: readonly number[]): string {
  const sizes = [...result.slice(own.length).fill(1), ...own];
  if (String(sizes) === String(result)) return `load_${name}(task)`;
  // Take the result's row apart into an index along each dimension, and keep those that the input has.
  const terms = sizes.slice(0, -1).flatMap((size, dim) => {
    const [stride, ownStride] = [result, sizes].map((shape) => product(shape.slice(dim + 1, -1)));
    return size === 1 ? [] : `row / ${stride} % ${size} * ${ownStride}`;
  });
  const row = terms.join(" + ") || "0u";
  return sizes.at(-1) === 1 ? `load_${name}(${row}).xxxx` : `load_${name}((${row}) * params.quads + quad)`;
}

/**
 * Elementwise fusion, as in `torch.compile` and XLA: a chain of elementwise ops becomes one launch. Each op remembers
 * the formula of its result. If an operand is itself such a result, the op inlines that formula instead of loading the
 * operand. Nothing then reads the earlier result, and passes/prune.ts removes its launch:
 *
 *   model code          traced                    pruned
 *   a = mul(x, gain)    a = x · gain
 *   b = add(a, 1)       b = x · gain + 1
 *   y = relu(b)         y = relu(x · gain + 1)    y = relu(x · gain + 1)
 *
 * Backward rules are made of the same ops. So they fuse too, and they compute `a` and `b` again from x, which is
 * cheaper than saving them. Nothing here records a gradient: nn/elementwise.ts adds those.
 */
import { type ElementwiseFunction, elementwiseKernel, type Step } from "../kernels/elementwise/kernel.ts";
import type { DType, Shape, Tensor } from "./tensor.ts";
import { added, converted, currentOrigin, empty, isRead, launch } from "./trace.ts";

interface Application {
  applies: ElementwiseFunction;
  to: readonly Formula[];
}

type Formula = Tensor | number | Application;

/** WebGPU allows a kernel eight buffers. The result takes one, and passes/fuse.ts may want another. */
const MAX_INPUTS = 6;
/** This bounds the work that is done twice, and keeps a formula's constants within a kernel's parameters. */
const MAX_STEPS = 48;

const formulas = new WeakMap<Tensor, { formula: Application; label: string; isPlainSum?: boolean }>();

/**
 * The formula of a tensor, if inlining it would save a launch. One that another kernel reads is in memory anyway. A
 * formula never crosses from one layer to the next, since activation checkpointing and FSDP free a layer's tensors.
 */
function inlinable(operand: Tensor | number): ReturnType<typeof formulas.get> {
  if (typeof operand === "number" || isRead(operand)) return undefined;
  const known = formulas.get(operand);
  return known?.label === currentOrigin().label ? known : undefined;
}

/** Traces a function of the operands, each of which must broadcast to `shape`. */
export function elementwise(
  applies: ElementwiseFunction,
  operands: readonly (Tensor | number)[],
  shape: Shape,
  dtype: DType,
): Tensor {
  let formula: Application = { applies, to: operands };
  for (const [at, operand] of operands.entries()) {
    const fused = { applies, to: formula.to.with(at, inlinable(operand)?.formula ?? operand) };
    const { steps, inputs } = stepsOf(fused);
    if (inputs.length <= MAX_INPUTS && steps.length <= MAX_STEPS) formula = fused;
  }
  const { steps, inputs } = stepsOf(formula);
  const y = empty(`the result of ${applies}`, shape, dtype);
  launch(elementwiseKernel(shape, steps), { ...Object.fromEntries(inputs.map((x, at) => [`x${at}`, x])), y });
  formulas.set(y, { formula, label: currentOrigin().label });
  return y;
}

/**
 * left + right, for tensors of one shape. Unless it goes on from a chain, it is traced as a plain addition, which
 * passes/fuse.ts can do better with: it moves that into the kernel that computes a term, such as a matmul.
 */
export function plus(left: Tensor, right: Tensor): Tensor {
  if (endsChain(left) || endsChain(right)) return elementwise("add", [left, right], left.shape, left.dtype);
  const sum = added(left, right);
  formulas.set(sum, { formula: { applies: "add", to: [left, right] }, label: currentOrigin().label, isPlainSum: true });
  return sum;
}

/** x in another type, unless it has that type already. */
export function cast(x: Tensor, dtype: DType): Tensor {
  return x.dtype !== dtype && endsChain(x) ? elementwise("identity", [x], x.shape, dtype) : converted(x, dtype);
}

function endsChain(x: Tensor): boolean {
  const known = inlinable(x);
  return known !== undefined && !known.isPlainSum;
}

/** Lists a formula's parts so that each comes after those that it uses. A part that is used twice is listed once. */
function stepsOf(formula: Formula): { steps: Step[]; inputs: Tensor[] } {
  const [steps, inputs, places] = [[] as Step[], [] as Tensor[], new Map<Formula, number>()];
  const place = (part: Formula): number => {
    const known = places.get(part);
    if (known !== undefined) return known;
    if (typeof part === "number") steps.push({ constant: part });
    else if ("applies" in part) steps.push({ applies: part.applies, to: part.to.map(place) });
    else {
      inputs.push(part);
      steps.push({ loads: part.shape });
    }
    places.set(part, steps.length - 1);
    return steps.length - 1;
  };
  place(formula);
  return { steps, inputs };
}

/**
 * Reverse-mode automatic differentiation on a tape, which is what PyTorch's autograd does. It applies the chain rule
 * from the loss backwards, and so finds the gradient of every weight in one backward pass.
 *
 * As an op is traced, it leaves a rule on the tape, like the `backward` of a `torch.autograd.Function`. The rule turns
 * the gradients of the op's outputs into those of its inputs. Running the rules in reverse order traces the backward
 * program. Here dh stands for the gradient of the loss with respect to h:
 *
 *   forward                    backward, from the last line up
 *   h = x · Wᵀ                 dW += dhᵀ · x;  dx += dh · W
 *   g = gelu(h)                dh = dg · gelu′(h)
 *   y = x + g                  dx = dy;  dg = dy
 *
 * A tensor that is used twice, as x is, gets a share of its gradient from each use, and the shares are added. PyTorch
 * builds a new tape at every step. This one is built and unwound once, while tracing, and only the programs remain.
 *
 * Baydin et al. 2015, "Automatic differentiation in machine learning: a survey", arXiv:1502.05767.
 */
import { zeroKernel } from "../kernels/copy/kernel.ts";
import type { Tuning } from "../kernels/tuning.ts";
import { cast, plus } from "./elementwise.ts";
import { Operands, sizeLike } from "./operands.ts";
import { withRecomputation } from "./passes/recompute.ts";
import { type Origin, type Program, writesOf } from "./program.ts";
import { type DType, quadsOf, type Shape, type Storage, type Tensor } from "./tensor.ts";
import {
  currentOrigin,
  empty,
  emptyLike,
  isTracingBackward,
  labelled,
  launch,
  trace,
  withInstructions,
} from "./trace.ts";

interface Rule {
  origin: Origin;
  outputs: readonly Tensor[];
  backward(gradients: Tensor[]): void;
}

interface Tape {
  rules: Rule[];
  /** Each tensor that needs a gradient, which is each output of a rule, with the sum of its shares so far. */
  gradients: Map<Tensor, Tensor | undefined>;
  /** The activations that checkpointing drops, which the backward pass must compute again. */
  recomputed: Set<Storage>;
}

let tape: Tape | undefined;

/**
 * Traces `build` as the forward program, and derives the backward program from it. No op has to say what it saves:
 * whatever the backward program reads of the forward one is kept between them (see memory.ts).
 */
export function traceWithGradients(tuning: Tuning, build: () => void): [forward: Program, backward: Program] {
  const active: Tape = { rules: [], gradients: new Map(), recomputed: new Set() };
  tape = active;
  try {
    const own = new WeakSet<Storage>();
    const forward = trace(tuning, build, { own });
    const backward = trace(tuning, () => unwind(active), { own, isBackward: true });
    return [forward, withRecomputation(forward, backward, active.recomputed)];
  } finally {
    tape = undefined;
  }
}

/** Runs the rules from last to first. It skips an op whose outputs have no effect on the loss. */
function unwind({ rules, gradients }: Tape): void {
  for (const { origin, outputs, backward } of rules.toReversed()) {
    const isUnused = outputs.length > 0 && outputs.every((tensor) => !gradients.get(tensor));
    if (isUnused) continue;
    labelled(origin, () =>
      backward(outputs.map((tensor) => gradients.get(tensor) ?? zeros(tensor.shape, tensor.dtype))),
    );
  }
}

/**
 * Activation checkpointing, like `torch.utils.checkpoint`. It traces `build`, and saves none of the tensors that
 * `build` writes, except `kept(result)`. passes/recompute.ts makes the backward pass compute again those that it needs.
 */
export function checkpointActivations<T>(build: () => T, kept: (result: T) => readonly Tensor[] = () => []): T {
  const [result, instructions] = withInstructions(build);
  const keep = new Set(kept(result).map(({ storage }) => storage));
  for (const { storage } of instructions.flatMap(writesOf)) {
    if (!storage.isState && !keep.has(storage)) tape?.recomputed.add(storage);
  }
  return result;
}

/** Whether the backward pass would compute this tensor again, rather than have it saved. */
export function isCheckpointed({ storage }: Tensor): boolean {
  return tape?.recomputed.has(storage) ?? false;
}

/** Whether a backward pass will follow what is being traced, like `torch.is_grad_enabled()`. */
export function isTraining(): boolean {
  return tape !== undefined;
}

/** Whether an op that has a gradient made this tensor, like `requires_grad`. Within a backward rule, none needs one. */
export function needsGradient(tensor: Tensor): boolean {
  return tape !== undefined && !isTracingBackward() && tape.gradients.has(tensor);
}

/**
 * Leaves an op's rule on the tape. `backward` gets the gradients of `outputs`, and passes them on to the op's inputs
 * with `addGradient`. A rule with no outputs always runs, which is how a loss starts the backward pass.
 */
export function onBackward(outputs: readonly Tensor[], backward: (gradients: Tensor[]) => void): void {
  for (const tensor of outputs) tape?.gradients.set(tensor, undefined);
  tape?.rules.push({ origin: currentOrigin(), outputs, backward });
}

/**
 * Adds one use's share to the gradient of `tensor`. A gradient has the type of its tensor. If the tensor needs no
 * gradient, as the batch's data does not, `share` is never called, and so nothing is traced for it.
 */
export function addGradient(tensor: Tensor, share: () => Tensor): void {
  if (!tape?.gradients.has(tensor)) return;
  const soFar = tape.gradients.get(tensor);
  tape.gradients.set(tensor, soFar ? plus(soFar, share()) : cast(share(), tensor.dtype));
}

/** The usual case of `addGradient`: the share is a new tensor with this name, and `fill` launches what writes it. */
export function computeGradient(tensor: Tensor, name: string, fill: (share: Tensor) => void): void {
  addGradient(tensor, () => {
    const share = emptyLike(name, tensor);
    fill(share);
    return share;
  });
}

/** left + right, for tensors of one shape. Each term's gradient is that of the sum. */
export function add(left: Tensor, right: Tensor): Tensor {
  const check = new Operands("add");
  check.floats("its first term", left);
  check.floats(`its second term, like its first (${left.storage.name}),`, right, sizeLike(left));
  const total = plus(left, right);
  onBackward([total], ([gradient]) => {
    addGradient(left, () => gradient);
    addGradient(right, () => gradient);
  });
  return total;
}

export function zeros(shape: Shape, dtype: DType = "f32"): Tensor {
  const y = empty("zeros", shape, dtype);
  launch(zeroKernel(quadsOf(y)), { y });
  return y;
}

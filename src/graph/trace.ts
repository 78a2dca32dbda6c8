/**
 * Tracing runs model code once, on tensors that have a shape but no data, and records what the code would compute. The
 * record is a program (see program.ts), which every training step then replays. PyTorch runs each op at once by
 * default, and works this way under `torch.fx` and `torch.compile`.
 *
 *   model code                        program
 *   const x = input("x", …);          upload     x
 *   const y = gelu(project(x), …);    launch     h = matmul(x, W)
 *                                     launch     y = gelu(h)
 *   output({ y });                    readback   y
 *
 * Since the whole computation is known before it runs, passes can rewrite it, all its memory can be planned ahead, and
 * a model that fits on no device can still be measured. The price is that shapes are fixed, and that model code cannot
 * branch on a tensor's values.
 *
 * Tracing is synchronous, so the trace under way can be a module variable, and no op has to pass it along.
 *
 * Reed et al. 2021, "torch.fx: Practical Program Capture and Transformation for Deep Learning in Python",
 * arXiv:2112.08429.
 */
import { copyKernel } from "../kernels/copy/kernel.ts";
import type { Access, Element, Kernel } from "../kernels/kernel.ts";
import type { Tuning } from "../kernels/tuning.ts";
import {
  type Instruction,
  type Io,
  type Operand,
  type Origin,
  type Program,
  readsOf,
  type TunableOperation,
} from "./program.ts";
import { followShards } from "./shards.ts";
import { bytesOf, type DType, padRows, quadsOf, type Shape, type Storage, storedAs, type Tensor } from "./tensor.ts";

interface Trace {
  readonly tuning: Tuning;
  readonly instructions: Instruction[];
  /** The tensors that this trace may read, besides state. A backward pass shares its forward pass's. */
  readonly own: WeakSet<Storage>;
  readonly isBackward: boolean;
  origin: Origin;
  /** The tensors of `oncePerTrace`, by name. */
  readonly made: Map<string, Tensor>;
  /** The counts of `countInTrace`, by name. */
  readonly counts: Map<string, number>;
}

let current: Trace | undefined;

function currentTrace(): Trace {
  if (!current) throw new Error("Tensors can be computed with only inside trace().");
  return current;
}

/** Runs `build` and returns the instructions that it records. Ops choose their kernel variants by the `tuning`. */
export function trace(
  tuning: Tuning,
  build: () => void,
  { own = new WeakSet<Storage>(), isBackward = false } = {},
): Program {
  const outer = current;
  const instructions: Instruction[] = [];
  current = { tuning, instructions, own, isBackward, origin: { label: "" }, made: new Map(), counts: new Map() };
  try {
    build();
    return instructions;
  } finally {
    current = outer;
  }
}

export function isTracingBackward(): boolean {
  return currentTrace().isBackward;
}

export function isTracing(): boolean {
  return current !== undefined;
}

/** Whether another trace made this tensor. Nothing in this program writes it, so it would hold garbage. */
export function isStale({ storage }: Tensor): boolean {
  return !storage.isState && !currentTrace().own.has(storage);
}

export function currentTuning(): Tuning {
  return currentTrace().tuning;
}

export function currentOrigin(): Origin {
  return currentTrace().origin;
}

/** Labels the instructions and tensors that `build` makes, for error messages and profiles. */
export function labelled<T>({ label, layer, isWeightGradient }: Origin, build: () => T): T {
  const active = currentTrace();
  const outer = active.origin;
  active.origin = { label, layer, isWeightGradient };
  const result = build();
  active.origin = outer;
  return result;
}

/** Runs `build` inside the current trace, and returns its result with the instructions that it recorded. */
export function withInstructions<T>(build: () => T): [result: T, instructions: Program] {
  const { instructions } = currentTrace();
  const start = instructions.length;
  const result = build();
  return [result, instructions.slice(start)];
}

/** Calls `make` only the first time that a trace asks for this name, so that many layers can share one tensor. */
export function oncePerTrace(name: string, make: () => Tensor): Tensor {
  const { made } = currentTrace();
  if (!made.has(name)) made.set(name, make());
  return made.get(name) as Tensor;
}

/** How many times the trace has asked for this name before. */
export function countInTrace(name: string): number {
  const { counts } = currentTrace();
  const count = counts.get(name) ?? 0;
  counts.set(name, count + 1);
  return count;
}

/** A new tensor, which holds garbage until an instruction writes it, like one from `torch.empty`. */
export function empty(name: string, shape: Shape, dtype: DType = "f32"): Tensor {
  const { label } = currentOrigin();
  const storage = { name: label ? `${name} of ${label}` : name, bytes: bytesOf({ shape, dtype }), isState: false };
  currentTrace().own.add(storage);
  return { shape, dtype, storage, offset: 0 };
}

/**
 * A new tensor of the same type as `like`. Ops make their results this way, so activations take the type of the weights
 * before them.
 */
export function emptyLike(name: string, like: Tensor, shape = like.shape): Tensor {
  return empty(name, shape, like.dtype);
}

/** Traces a copy of x in another type, unless x has that type already. No gradient flows back through the copy. */
export function converted(x: Tensor, dtype: DType): Tensor {
  if (x.dtype === dtype) return x;
  const y = empty(`${x.storage.name} as ${dtype}`, x.shape, dtype);
  launch(copyKernel(quadsOf(x)), { x, y });
  return y;
}

/** Traces left + right, with no gradient. It is a copy of `right` that adds `left` as it stores. */
export function added(left: Tensor, right: Tensor): Tensor {
  const sum = emptyLike("sum", left);
  const kernel = { ...copyKernel(quadsOf(left)), name: "add" };
  const operands = operandsOf(kernel, { x: right, y: { tensor: sum, addend: left } });
  record({ kind: "launch", kernel, operands, tuning: currentTuning(), isAddition: true });
  return sum;
}

/** Where a kernel's output goes. With an `addend`, the kernel stores its result plus that tensor. */
export type Destination = Tensor | { tensor: Tensor; addend: Tensor };

/** A destination that accumulates, as in `tensor += result`. */
export function addTo(tensor: Tensor): Destination {
  return { tensor, addend: tensor };
}

/**
 * Records a launch of the kernel, with a tensor for each of its buffers. It records no gradient: an op adds that with
 * `onBackward` (see autodiff.ts).
 */
export function launch<Name extends string>(
  kernel: Kernel<Name>,
  tensors: Record<NoInfer<Name>, Destination | undefined>,
  operation?: TunableOperation,
): void {
  record({ kind: "launch", kernel, operands: operandsOf(kernel, tensors), operation, tuning: currentTuning() });
}

function operandsOf({ name: kernel, buffers }: Kernel, tensors: Record<string, Destination | undefined>): Operand[] {
  return Object.entries(buffers).flatMap(([name, binding]): Operand[] => {
    const given = tensors[name];
    if (!binding) return [];
    if (!given) throw new Error(`The kernel ${kernel} was given no "${name}".`);
    const [access, element] = binding.split(" ") as [Access, Element];
    if ("addend" in given) return [{ name, access, element, source: given.addend, target: given.tensor }];
    const [source, target] = [access === "write" ? undefined : given, access === "read" ? undefined : given];
    return [{ name, access, element, source, target }];
  });
}

type WithoutOrigin<Kind> = Kind extends Instruction ? Omit<Kind, keyof Origin> : never;

const readStorages = new WeakSet<Storage>();

/** Whether any instruction that has been traced so far reads this tensor's memory. */
export function isRead({ storage }: Tensor): boolean {
  return readStorages.has(storage);
}

/** Appends an instruction to the program that is being traced. */
export function record(instruction: WithoutOrigin<Instruction>): void {
  const labelledInstruction = { ...instruction, ...currentOrigin() };
  for (const { storage } of readsOf(labelledInstruction)) readStorages.add(storage);
  followShards(labelledInstruction, currentTrace().isBackward);
  currentTrace().instructions.push(labelledInstruction);
}

/**
 * A tensor that each replay fills from `io.inputs[name]`, whose rows have no padding. The first `skip` rows of that
 * input are left out, or of a vector the first `skip` elements.
 */
export function input(name: string, shape: Shape, dtype: DType, skip = 0): Tensor {
  const [count, width = 1] = shape;
  return upload(name, empty(name, shape, dtype), (inputs) => {
    const values = inputs[name].subarray(skip * width, (skip + count) * width);
    return shape.length > 1 ? padRows(values as Float32Array, width) : values;
  });
}

/** A vector of integers that the host works out from the other inputs, at each replay. */
export function derivedInput(name: string, count: number, derive: (inputs: Io["inputs"]) => Uint32Array): Tensor {
  return upload(name, empty(name, [count], "u32"), derive);
}

function upload(name: string, tensor: Tensor, valuesFrom: (inputs: Io["inputs"]) => ArrayBufferView): Tensor {
  record({ kind: "upload", name, valuesFrom, reads: [], writes: [tensor] });
  return tensor;
}

/** Makes each replay read these tensors back into `io.outputs`, with one wait for the GPU. Floats arrive as f32. */
export function output(tensors: Record<string, Tensor>): void {
  const reads = Object.values(tensors).map((tensor) =>
    storedAs(tensor) === "f32" ? tensor : converted(tensor, "f32"),
  );
  record({ kind: "readback", names: Object.keys(tensors), reads, writes: [] });
}

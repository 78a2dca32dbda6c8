/**
 * A program is the flat list of instructions that tracing records, as a `torch.fx.Graph` is a list of nodes. There are
 * five kinds of instruction:
 *
 *   launch       runs a kernel on the GPU
 *   upload       fills a tensor from the host
 *   readback     copies tensors to the host
 *   collective   exchanges tensors with other ranks (see collective.ts)
 *   wait         waits for a collective that was started earlier (see parallel/overlap/)
 *
 * Every instruction says which tensors it reads and which it writes. So the passes in passes/ and the memory plan can
 * follow the flow of data without knowing what any kernel computes.
 */
import { type AttentionSpec, attentionShape } from "../kernels/attention/spec.ts";
import type { Access, Element, Kernel } from "../kernels/kernel.ts";
import { type MatmulSpec, matmulShape } from "../kernels/matmul/spec.ts";
import type { Tuning } from "../kernels/tuning.ts";
import { sum } from "../util/math.ts";
import type { CollectiveCall } from "./collective.ts";
import { bytesOf, type Storage, type Tensor } from "./tensor.ts";

/**
 * One of a kernel's buffers, with the tensor that it loads from (`source`) and the one that it stores to (`target`). A
 * "write" operand that also has a source adds that source to what it stores.
 */
export interface Operand {
  name: string;
  access: Access;
  element: Element;
  source?: Tensor;
  target?: Tensor;
}

/** An operation whose best kernel variant depends on its shape. It may take several launches. */
export type TunableOperation = { tunable: "matmul"; spec: MatmulSpec } | { tunable: "attention"; spec: AttentionSpec };

/** An operation's shape as text. Profiles print it, `bench --shape` takes it, and the tuner pins variants under it. */
export function shapeOf({ tunable, spec }: TunableOperation): string {
  return tunable === "matmul" ? matmulShape(spec) : attentionShape(spec);
}

/** The part of the model that an instruction belongs to. */
export interface Origin {
  /** Such as "layer 3", for error messages and profiles. */
  label: string;
  /** The layer's index, if the part is a layer. */
  layer?: number;
  /** Whether it computes a linear layer's weight gradient, which passes may put off. See passes/split-backward.ts. */
  isWeightGradient?: boolean;
}

export interface Launch extends Origin {
  kind: "launch";
  kernel: Kernel;
  operands: readonly Operand[];
  /** The operation that the launch is a part of, by which the tuner and the profiler group launches. */
  operation?: TunableOperation;
  /** The choice of kernel variants that the launch was traced under. Lowering makes its own choices by the same one. */
  tuning: Tuning;
  /** Marks a launch that does nothing but add two tensors, which passes/fuse.ts may remove. See `added` in trace.ts. */
  isAddition?: boolean;
}

/** The inputs that one replay is given, and the outputs that it gives back, by name. */
export interface Io {
  inputs: Record<string, Uint32Array | Float32Array>;
  outputs: Record<string, ArrayBuffer>;
  /** Whether this is the step's last micro-batch, which completes the gradients. */
  isLast?: boolean;
}

/** Fills the one tensor in `writes` from the host, at each replay. */
export interface Upload extends Origin {
  kind: "upload";
  /** The input's name. */
  name: string;
  /** Picks the values out of the replay's inputs, or works them out from those. */
  valuesFrom(inputs: Io["inputs"]): ArrayBufferView;
  reads: readonly Tensor[];
  writes: readonly Tensor[];
}

/** Copies the tensors in `reads` to the replay's outputs, under these `names`. It waits for the GPU, once. */
export interface Readback extends Origin {
  kind: "readback";
  names: readonly string[];
  reads: readonly Tensor[];
  writes: readonly Tensor[];
}

export type Collective = Origin & CollectiveCall & { kind: "collective" };

/** It lists the collective's tensors as `reads`, so that the memory plan keeps them until here. */
export interface Wait extends Origin {
  kind: "wait";
  handle: symbol;
  reads: readonly Tensor[];
  writes: readonly Tensor[];
}

export type Instruction = Launch | Upload | Readback | Collective | Wait;

/** A whole computation. It has no branches and no loops, and every shape in it is known. */
export type Program = readonly Instruction[];

/** The tensors whose contents an instruction depends on. */
export function readsOf(instruction: Instruction): readonly Tensor[] {
  if (instruction.kind !== "launch") return instruction.reads;
  return instruction.operands.map(({ source }) => source).filter((source) => source !== undefined);
}

export function writesOf(instruction: Instruction): readonly Tensor[] {
  if (instruction.kind !== "launch") return instruction.writes;
  return instruction.operands.map(({ target }) => target).filter((target) => target !== undefined);
}

export function tensorsOf(instruction: Instruction): Tensor[] {
  return [...readsOf(instruction), ...writesOf(instruction)];
}

/** The state, such as weights or a KV cache, that a replay of the program changes. */
export function stateWrittenBy(program: Program): Set<Storage> {
  return new Set(program.flatMap(writesOf).flatMap(({ storage }) => (storage.isState ? [storage] : [])));
}

/**
 * Returns a function that rewrites an instruction to use other memory. Wherever `homeOf` gives a new storage for a
 * tensor's own, the tensor moves there. Passes use this as a compiler renames variables.
 */
export function mover(homeOf: (storage: Storage) => Storage | undefined): (instruction: Instruction) => Instruction {
  // Each tensor moves only once, because a launch accumulates in place when its source and target are one object.
  const moved = new Map<Tensor, Tensor>();
  const move = (tensor: Tensor): Tensor => {
    const storage = homeOf(tensor.storage);
    if (storage && !moved.has(tensor)) moved.set(tensor, { ...tensor, storage });
    return moved.get(tensor) ?? tensor;
  };
  return (instruction) => {
    if (instruction.kind !== "launch") {
      return { ...instruction, reads: instruction.reads.map(move), writes: instruction.writes.map(move) };
    }
    const operands = instruction.operands.map(({ source, target, ...rest }) => ({
      ...rest,
      source: source && move(source),
      target: target && move(target),
    }));
    return { ...instruction, operands };
  };
}

/** The bytes that a launch reads and writes, from which its time is estimated. */
export function bytesMovedBy(launch: Launch): number {
  return launch.kernel.sparseBytes ?? sum(tensorsOf(launch).map(bytesOf));
}

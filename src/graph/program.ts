import type { Kernel } from "../kernels/kernel.ts";
import { boundBuffers, parseBinding } from "../kernels/shader.ts";
import type { Tensor } from "./tensor.ts";

export interface Launch {
  kind: "launch";
  /** The part of the model that it belongs to. */
  label: string;
  kernel: Kernel;
  operands: Record<string, Tensor>;
  /** For a written operand, a tensor that its stores add: another one, or the operand itself to accumulate. */
  addends: Record<string, Tensor | undefined>;
}

/** What one replay is given, and what it gives back, by name. */
export interface Io {
  inputs: Record<string, ArrayBufferView>;
  outputs: Record<string, ArrayBuffer>;
}

/** A step that passes through the host: an upload, a readback, or both with a message between them. */
export interface Transfer {
  kind: "transfer";
  label: string;
  name: string;
  reads: readonly Tensor[];
  writes: readonly Tensor[];
  /** Turns the bytes of `reads` into those of `writes`. */
  run(data: ArrayBuffer[], io: Io): ArrayBufferView[] | Promise<ArrayBufferView[]>;
}

export type Step = Launch | Transfer;

/** The whole of a computation: no branches, no loops, and every shape known. */
export type Program = readonly Step[];

/** The tensors whose contents a step depends on. */
export function readsOf(step: Step): readonly Tensor[] {
  if (step.kind === "transfer") return step.reads;
  return boundBuffers(step.kernel).flatMap(([name, binding]) =>
    parseBinding(binding).access === "write" ? (step.addends[name] ?? []) : step.operands[name],
  );
}

export function writesOf(step: Step): readonly Tensor[] {
  if (step.kind === "transfer") return step.writes;
  return boundBuffers(step.kernel).flatMap(([name, binding]) =>
    parseBinding(binding).access === "read" ? [] : step.operands[name],
  );
}

export function tensorsOf(step: Step): Tensor[] {
  return [...readsOf(step), ...writesOf(step)];
}

import { LOOP_BUDGET, range } from "../kernel.ts";
import { pinnedName, type Tuning, usesMirrors, variantNamed } from "../tuning.ts";
import { type AttentionSpec, type AttentionVariant, attentionShape, type Window } from "./spec.ts";

export const ATTENTION_LADDER: readonly AttentionVariant[] = [
  {
    name: "registers-1",
    change: "One invocation takes one query through all its keys with a running softmax, and stores no scores.",
    rows: 1,
    staged: false,
  },
  {
    name: "staged",
    change: "A workgroup fetches each block of keys once, into workgroup memory, for all its queries.",
    rows: 1,
    staged: true,
  },
  {
    name: "registers-2",
    change: "For CPUs, where loads are what costs: two queries in registers share each key.",
    rows: 2,
    staged: false,
  },
  { name: "registers-4", change: "Four queries share each key.", rows: 4, staged: false },
];

/** The tuner finds a winner for each of these. */
export function attentionSituation({ queryLength, headDim }: AttentionSpec): string {
  return queryLength === 1 ? "one query" : `heads up to ${[32, 64].find((size) => headDim <= size) ?? 128}`;
}

export function chooseAttention(tuning: Tuning, spec: AttentionSpec): AttentionVariant {
  return variantNamed(
    ATTENTION_LADDER,
    pinnedName(tuning, "attention", attentionShape(spec), attentionSituation(spec)) ?? defaultVariant(tuning, spec),
  );
}

function defaultVariant(tuning: Tuning, { queryLength, headDim }: AttentionSpec): string {
  if (queryLength === 1) return "registers-1"; // Decoding has no second query to share a load with.
  if (tuning.adapterClass !== "software") return "staged";
  // Compile time grows with rows × head size, and only long sequences and dear loads repay more of it.
  const affordable = (queryLength >= 128 ? 64 : 32) * (usesMirrors(tuning) ? 1 : 2);
  return `registers-${[4, 2].find((rows) => rows * headDim <= affordable) ?? 1}`;
}

/** Cuts `length` rows, each visited `visits` times, into windows that keep a kernel's loop within its budget. */
export function windowsOf(length: number, visits = 1): Window[] {
  const size = Math.max(1, Math.floor(LOOP_BUDGET / visits));
  return range(Math.ceil(length / size)).map((i) => ({ start: i * size, end: Math.min((i + 1) * size, length) }));
}

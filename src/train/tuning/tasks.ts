/** A tuning task is one operation at one shape. This file says what each kind of task may choose from. */

import type { AdapterSummary } from "../../gpu/adapter.ts";
import { shapeOf, type TunableOperation } from "../../graph/program.ts";
import type { DType } from "../../graph/tensor.ts";
import { attentionCandidates, chooseAttention } from "../../kernels/attention/variants.ts";
import { isForCpu } from "../../kernels/matmul/spec.ts";
import { suitsTensorCores } from "../../kernels/matmul/tensor-cores.ts";
import { chooseMatmul, matmulCandidates } from "../../kernels/matmul/variants.ts";
import { chooseRows, ROW_VARIANTS, type RowSpec, rowShape, rowSituation } from "../../kernels/rows.ts";
import { situationKey, type Tuning, type Variant } from "../../kernels/tuning.ts";

export type Operation = TunableOperation | { tunable: "rows"; spec: RowSpec };

/** It is plain data, so that it can be sent to the tuner's worker. */
export type Task = Operation & {
  /** What its winner is pinned under, such as "matmul: nt 512x1536x576". */
  key: string;
  /** How its first two operands are stored. */
  types: readonly [DType, DType];
  /** Roughly how much of a training step it takes over all its uses, in FLOPs. */
  cost: number;
};

export function keyOf(operation: Operation): string {
  return situationKey(operation.tunable, operation.tunable === "rows" ? rowShape(operation.spec) : shapeOf(operation));
}

/** The name of the variant that this tuning runs it with. */
export function chosenFor({ tunable, spec }: Operation, tuning: Tuning): string {
  if (tunable === "matmul") return chooseMatmul(tuning, spec).name;
  return (tunable === "attention" ? chooseAttention(tuning, spec) : chooseRows(tuning, spec.items, spec.rows)).name;
}

/** The names of the variants that are worth timing for it. A CPU's are slow to compile, and cannot win on a GPU. */
export function candidatesFor(operation: Operation, adapter: Pick<AdapterSummary, "class" | "features">): string[] {
  return variantsFor(operation, adapter.class === "software")
    .filter(({ needs }) => !needs || adapter.features.includes(needs))
    .map(({ name }) => name);
}

function variantsFor({ tunable, spec }: Operation, isCpu: boolean): readonly Variant[] {
  if (tunable === "rows") return ROW_VARIANTS;
  if (tunable === "attention") return attentionCandidates(spec).filter(({ suits }) => isCpu || suits !== "cpu");
  return matmulCandidates(spec).filter(
    (variant) => isCpu || variant.source === "own" || variant.isFromPlugin || !isForCpu(variant),
  );
}

/** Tasks of one kind run the same shaders, and differ only in their sizes. */
export function kindOf({ tunable, spec }: Operation): string {
  if (tunable === "matmul") {
    return `matmul ${spec.layout}${spec.groups ? ", grouped" : ""}${spec.quantized ? `, ${spec.quantized.type}` : ""}`;
  }
  return tunable === "attention" ? `attention ${spec.headDim}` : `rows ${rowSituation(spec.items)}`;
}

function sizesOf({ tunable, spec }: Operation): number[] {
  if (tunable === "matmul") return [spec.m, spec.n, spec.k];
  if (tunable === "rows") return [spec.rows, spec.items];
  return [spec.sequences * spec.heads, spec.queryLength, spec.keyLength, spec.headDim];
}

/** The largest factor by which a size of one differs from that size of the other. */
function sizeRatio(first: Operation, second: Operation): number {
  if (first.tunable !== second.tunable) return Number.POSITIVE_INFINITY;
  const others = sizesOf(second);
  return Math.max(...sizesOf(first).map((size, index) => Math.max(size / others[index], others[index] / size)));
}

/** Whether what is fast or slow for one is likely to be so for the other. */
export function haveLikeSizes(first: Operation, second: Operation): boolean {
  return sizeRatio(first, second) <= 4;
}

/**
 * Of some results for the same operation, the one that says most about a task: of its own kind, and nearest in size.
 */
export function nearestTo<T extends { task: Task }>(task: Task, results: readonly T[]): T | undefined {
  const isForeign = (other: T): number => Number(kindOf(other.task) !== kindOf(task));
  return results
    .filter((other) => other.task.tunable === task.tunable)
    .sort((a, b) => isForeign(a) - isForeign(b) || sizeRatio(task, a.task) - sizeRatio(task, b.task))[0];
}

/** Names a variant among those of all operations. */
export function variantKey(tunable: Task["tunable"], name: string): string {
  return `${tunable}/${name}`;
}

export function takesTensorCores(task: Task): boolean {
  return task.tunable === "matmul" && suitsTensorCores(task.spec);
}

import type { WeightSpec } from "./weights.ts";

/**
 * How tensor parallelism treats a weight. Megatron writes matrices the other way up, so its column-parallel layer is
 * cut by "output" here, and its row-parallel layer by "input". A "partial" weight is whole on every rank but sits
 * inside a block that is cut, so its gradients need summing. Weights that the table leaves out are simply replicated.
 * "cross" is cut by output too, but reads cross-attention's source, which every rank has whole. That source gets only
 * a part of its gradient, so the weights that make it are "partial".
 */
export const SPLITS = ["output", "cross", "input", "vocabulary", "partial"] as const;
export type Split = (typeof SPLITS)[number];

/** All that a family says about sharding. It is data: models import nothing parallel. */
export interface ShardingTable {
  /** By the module that owns the weight, such as "q_proj", or by that and its parent, such as "output.dense". */
  splits: Readonly<Record<string, Split | undefined>>;
  /** The start of the names of a part that tp leaves whole, whatever `splits` says. */
  uncut?: string;
  /** The weights that both the input and the output stage use. */
  sharedByEnds: readonly string[];
  /** By recipe field: the sizes that tp must divide, and those that it may cut unevenly. */
  equalUnderTp: Record<string, number>;
  unevenUnderTp: Record<string, number>;
  /** What ep must divide. Zero for a dense model. */
  experts: number;
  /** Why context parallelism cannot cut this model, if it cannot. */
  refusesCp?: string;
}

export function isUncut({ uncut }: ShardingTable, { name }: WeightSpec): boolean {
  return uncut !== undefined && name.startsWith(uncut);
}

export function splitOf(table: ShardingTable, spec: WeightSpec): Split | undefined {
  const [parent, module] = ["", ...spec.name.split(".")].slice(-3);
  return isUncut(table, spec) ? undefined : (table.splits[`${parent}.${module}`] ?? table.splits[module]);
}

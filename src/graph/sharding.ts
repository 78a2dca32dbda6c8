/**
 * A model family's sharding table says how tensor parallelism cuts each of its weights, as the plan that
 * `parallelize_module` takes does in PyTorch. parallel/tensor.ts explains the technique, and reads this table.
 *
 * Shoeybi et al. 2019, "Megatron-LM: Training Multi-Billion Parameter Language Models Using Model Parallelism",
 * arXiv:1909.08053.
 */
import type { WeightSpec } from "./weights.ts";

/**
 * How tensor parallelism treats a weight. A weight that the table leaves out is replicated.
 *
 *   output       Column-parallel: each rank computes some of the layer's outputs.
 *   input        Row-parallel: each rank takes some of the inputs, and the ranks' results are summed.
 *   cross        Column-parallel, for a layer that reads cross-attention's source, which every rank has whole.
 *                That source gets only a part of its gradient, so the weights that make it must be "partial".
 *   vocabulary   Each rank holds some of the rows of an embedding or of the output projection.
 *   partial      Whole on every rank, but inside a block that is cut, so the ranks' gradients must be summed.
 *
 * Megatron stores a matrix as [in, out], which gives the columns and rows their names. Here it is [out, in].
 */
export const SPLITS = ["output", "cross", "input", "vocabulary", "partial"] as const;
export type Split = (typeof SPLITS)[number];

/** All that a family says about sharding. It is plain data, so that models import nothing from parallel/. */
export interface ShardingTable {
  /** Each split by the module that owns the weight, such as "q_proj", or with its parent, such as "output.dense". */
  splits: Readonly<Record<string, Split | undefined>>;
  /** Tensor parallelism leaves whole every weight whose name starts with this, whatever `splits` says. */
  uncut?: string;
  /** The weights that both the first and the last pipeline stage use, such as tied embeddings. */
  sharedByEnds: readonly string[];
  /**
   * The sizes that the number of tensor-parallel ranks must divide, by recipe field. Ulysses cuts "model.heads" and
   * "model.kvHeads" further, so under it tp × cp must divide those two.
   */
  equalUnderTp: Record<string, number>;
  /** The sizes that tensor parallelism may cut into unequal parts, by recipe field. */
  unevenUnderTp: Record<string, number>;
  /** The number of experts, which the number of expert-parallel ranks must divide. A dense model has zero. */
  experts: number;
  /** Why context parallelism cannot cut this model, if it cannot. */
  refusesCp?: string;
}

export function isUncut({ uncut }: ShardingTable, { name }: Pick<WeightSpec, "name">): boolean {
  return uncut !== undefined && name.startsWith(uncut);
}

export function splitOf(table: ShardingTable, spec: Pick<WeightSpec, "name">): Split | undefined {
  const [parent, module] = ["", ...spec.name.split(".")].slice(-3);
  return isUncut(table, spec) ? undefined : (table.splits[`${parent}.${module}`] ?? table.splits[module]);
}

import type { AdapterClass } from "../gpu/adapter.ts";

/** The operations that have a ladder of variants. "rows" covers every kernel that sums along a row. */
export type Ladder = "matmul" | "attention" | "rows";

/** All that the choice of a variant depends on, besides the shape. The same tuning gives the same bits. */
export interface Tuning {
  adapterClass: AdapterClass;
  /** Variants, by name, to use whatever the defaults say. */
  pinned?: Partial<Record<Ladder, string>>;
}

export function variantNamed<Variant extends { name: string }>(ladder: readonly Variant[], name: string): Variant {
  const variant = ladder.find((candidate) => candidate.name === name);
  if (!variant) throw new Error(`There is no kernel variant "${name}" among ${ladder.map((v) => v.name).join(", ")}.`);
  return variant;
}

import type { AdapterClass } from "../gpu/adapter.ts";

/** What has a ladder of variants. "rows" covers every kernel that sums along a row, and "loads" every kernel. */
export type Ladder = "matmul" | "attention" | "rows" | "loads";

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

export const LOADS_LADDER = [{ name: "buffers" }, { name: "mirrors" }] as const;

/** See gpu/mirror.ts. */
export function usesMirrors({ adapterClass, pinned }: Tuning): boolean {
  const name = pinned?.loads ?? (adapterClass === "software" ? "mirrors" : "buffers");
  return variantNamed(LOADS_LADDER, name).name === "mirrors";
}

import { ATTENTION_LADDER } from "../kernels/attention/ladder.ts";
import { MATMUL_LADDER } from "../kernels/matmul/ladder.ts";
import { ROW_LADDER } from "../kernels/rows.ts";
import { type Ladder, LOADS_LADDER, type Tuning } from "../kernels/tuning.ts";
import type { Case, Example } from "./case.ts";

export interface Variant {
  /** Its name on its ladder. */
  name: string;
  tuning: Tuning;
}

/** Each rung, and whether it is meant for a CPU. */
const RUNGS: Record<Ladder, [name: string, isForCpu: boolean][]> = {
  matmul: MATMUL_LADDER.map(({ name, source, threads }) => [name, source === "blocks" && threads[0] === 1]),
  attention: ATTENTION_LADDER.map(({ name, staged }) => [name, !staged]),
  rows: ROW_LADDER.map(({ name, team }) => [name, team === 1]),
  loads: LOADS_LADDER.map(({ name }) => [name, name === "mirrors"]),
};

/**
 * Every rung of the case's ladders, whatever the adapter at hand. All combinations would take too long to compile,
 * so each rung gets the other defaults of the adapters that it is meant for: mirrors on a CPU, buffers on a GPU.
 */
export function variantsOf({ ladders }: Case): Variant[] {
  return ladders.flatMap((ladder) =>
    RUNGS[ladder].map(([name, isForCpu]): Variant => {
      const pinned = { loads: isForCpu ? "mirrors" : "buffers", [ladder]: name };
      return { name, tuning: { adapterClass: isForCpu ? "software" : "gpu", pinned } };
    }),
  );
}

export function examplesOf({ examples }: Case): Example[] {
  return [{ name: "typical sizes", sizes: {} }, ...examples];
}

export function appliesTo({ only }: Example, { name }: Variant): boolean {
  return only?.includes(name) ?? true;
}

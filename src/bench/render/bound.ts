import type { KernelResult, Report } from "../report.ts";
import { gigaRate } from "./units.ts";

export interface Bound {
  rate: number;
  unit: "GFLOP/s" | "GB/s";
  /** Of the ceiling. */
  share: number;
}

/** A kernel's speed against the ceiling that binds it, which is the one that it comes nearer to. */
export function boundOf({ flops, bytes }: KernelResult, ms: number, ceilings: Report["ceilings"]): Bound {
  const [gflops, gbPerSecond] = [gigaRate(flops, ms), gigaRate(bytes, ms)];
  const arithmetic: Bound = { rate: gflops, unit: "GFLOP/s", share: gflops / ceilings.gflops };
  const memory: Bound = { rate: gbPerSecond, unit: "GB/s", share: gbPerSecond / ceilings.gbPerSecond };
  return arithmetic.share >= memory.share ? arithmetic : memory;
}

/** What an experiment tells its chapter. An experiment yields these one at a time, and the page shows each as it comes. */
import type { Clip, RankEvent } from "../../../src/index.ts";
import type { Probe } from "./probe.ts";

export type Unit = "bytes" | "count" | "decimal" | "percent" | "ratio";

/** A row of the table, which sets a measurement beside what the chapter's formula gives. */
export interface Figure {
  kind: "figure";
  label: string;
  unit: Unit;
  /** It is undefined if it needs WebGPU, and the browser has none. */
  measured: number | undefined;
  /** Some things have no formula, such as how fast a model learns. */
  formula?: { text: string; value: number };
}

export type Finding =
  | Figure
  | { kind: "timeline"; label: string; events: RankEvent[]; ranks: number }
  | { kind: "curve"; label: string; losses: number[] }
  | { kind: "pictures"; label: string; clips: Clip[] };

export type Experiment = (probe: Probe) => AsyncGenerator<Finding>;

export function figure(label: string, unit: Unit, measured: number | undefined, formula?: [string, number]): Figure {
  return { kind: "figure", label, unit, measured, formula: formula && { text: formula[0], value: formula[1] } };
}

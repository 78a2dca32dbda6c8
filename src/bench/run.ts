import type { TuningCache } from "../train/tuning-cache.ts";
import type { Report } from "./report.ts";

export const SUITES = ["kernels", "models", "parallel"] as const;

export type Suite = (typeof SUITES)[number];

export interface BenchmarkOptions {
  suites?: Suite[];
  quick?: boolean;
  filter?: string;
  tuningCache?: TuningCache;
  onProgress?(text: string): void;
  signal?: AbortSignal;
}

export function runBenchmark(_options: BenchmarkOptions): Promise<Report> {
  return Promise.reject(new Error("The benchmark has no suites yet."));
}

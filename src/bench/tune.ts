import type { Pinned } from "../kernels/tuning.ts";
import type { TuningCache } from "../train/tuning-cache.ts";

export interface TuneOptions {
  tuningCache: TuningCache;
  quick?: boolean;
  onProgress?(text: string): void;
  signal?: AbortSignal;
}

export function tune(_options: TuneOptions): Promise<{ adapter: string; pinned: Pinned }> {
  return Promise.reject(new Error("The tuner has no cases yet."));
}

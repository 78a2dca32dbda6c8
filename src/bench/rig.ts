import { Gpu } from "../gpu/gpu.ts";
import { idleWaitMs } from "../gpu/stopwatch.ts";
import type { Effort } from "../train/tuning/timing.ts";

/** The device that kernels are timed on, and how. */
export interface Rig {
  gpu: Gpu;
  /** What a wait costs when the device has nothing to do. */
  waitMs: number;
  effort: Effort;
}

export async function withRig<T>(
  { quick, signal }: { quick?: boolean; signal?: AbortSignal },
  use: (rig: Rig) => Promise<T>,
): Promise<T> {
  signal?.throwIfAborted();
  const gpu = await Gpu.open("largest");
  try {
    const waitMs = await idleWaitMs(gpu.queue);
    // The wait is subtracted, but it varies, so a sample must dwarf it.
    const sampleMs = Math.max(quick ? 20 : 80, (quick ? 3 : 8) * waitMs);
    return await use({ gpu, waitMs, effort: { samples: quick ? 3 : 5, sampleMs, signal } });
  } finally {
    await gpu.close();
  }
}

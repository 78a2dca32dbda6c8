import type { FileOptions } from "../io/host.ts";
import { usablePins } from "../kernels/ladders.ts";
import type { Pinned } from "../kernels/tuning.ts";
import type { Checkpoint } from "./checkpoint.ts";
import type { DeviceOptions } from "./rank.ts";
import { readTuning, type TuningCache } from "./tuning/cache.ts";
import { probeAdapter } from "./workers.ts";

export interface HostOptions extends Pick<DeviceOptions, "hostMemory">, FileOptions {
  /** Where `bench --tune` keeps its winners. Without one, kernels are the defaults for the class of adapter. */
  tuningCache?: TuningCache;
  /** Prefers kernels that compile sooner to ones that run faster, where the difference is seconds: on SwiftShader. */
  quickStart?: boolean;
}

/** SwiftShader keeps no compiled kernel between runs, and its larger register tiles take up to a second each. */
const QUICK_TO_COMPILE: Pinned = {
  "matmul: nt, small": "registers-8x8",
  "matmul: nn, small": "registers-8x8",
  "matmul: tn, small": "registers-8x8",
  "matmul: grouped": "registers-8x8",
  "attention: heads up to 32": "registers-2",
};

/** Reads the cache once, for all the ranks. A run that resumes on its own adapter keeps its kernels, and so its bits. */
export async function deviceFor(
  { hostMemory, tuningCache, quickStart }: HostOptions,
  checkpoint?: Checkpoint,
): Promise<DeviceOptions> {
  const { name, features } = await probeAdapter();
  const recorded = checkpoint?.tuning.adapter === name ? checkpoint.tuning.pinned : undefined;
  const quick = quickStart && /swiftshader/i.test(name) && QUICK_TO_COMPILE;
  const pinned = recorded ?? { ...quick, ...(tuningCache && (await readTuning(tuningCache, name))) };
  return { hostMemory, pinned: usablePins(pinned, features) };
}

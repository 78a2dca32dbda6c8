import { usablePins } from "../kernels/ladders.ts";
import type { Checkpoint } from "./checkpoint.ts";
import type { DeviceOptions } from "./rank.ts";
import { readTuning, type TuningCache } from "./tuning-cache.ts";
import { probeAdapter } from "./workers.ts";

export interface HostOptions extends Pick<DeviceOptions, "hostMemory"> {
  /** Where `bench --tune` keeps its winners. Without one, kernels are the defaults for the class of adapter. */
  tuningCache?: TuningCache;
}

/** Reads the cache once, for all the ranks. A run that resumes on its own adapter keeps its kernels, and so its bits. */
export async function deviceFor(
  { hostMemory, tuningCache }: HostOptions,
  checkpoint?: Checkpoint,
): Promise<DeviceOptions> {
  const { name, features } = await probeAdapter();
  const recorded = checkpoint?.tuning.adapter === name ? checkpoint.tuning.pinned : undefined;
  const pinned = recorded ?? (tuningCache ? await readTuning(tuningCache, name) : {});
  return { hostMemory, pinned: usablePins(pinned, features) };
}

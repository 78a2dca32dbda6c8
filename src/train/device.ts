import type { Checkpoint } from "./checkpoint.ts";
import { adapterName } from "./cluster.ts";
import type { DeviceOptions } from "./rank.ts";
import { readTuning, type TuningCache } from "./tuning-cache.ts";

export interface HostOptions extends Pick<DeviceOptions, "hostMemory"> {
  /** Where `bench --tune` keeps its winners. Without one, kernels are the defaults for the class of adapter. */
  tuningCache?: TuningCache;
}

/** Reads the cache once, for all the ranks. A run that resumes on its own adapter keeps its kernels, and so its bits. */
export async function deviceFor(
  { hostMemory, tuningCache }: HostOptions,
  checkpoint?: Checkpoint,
): Promise<DeviceOptions> {
  const adapter = await adapterName();
  if (checkpoint?.tuning.adapter === adapter) return { hostMemory, pinned: checkpoint.tuning.pinned };
  return { hostMemory, pinned: tuningCache && (await readTuning(tuningCache, adapter)) };
}

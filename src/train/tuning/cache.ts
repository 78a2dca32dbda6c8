/** What `bench --tune` found, kept by adapter and by version, since a new version may have other kernels. */
import { z } from "zod";
import type { Pinned } from "../../kernels/tuning.ts";
import { VERSION } from "../../version.ts";

/** Somewhere to keep one text: a file, or a key of localStorage. */
export interface TuningCache {
  read(): Promise<string | undefined>;
  write(text: string): Promise<void>;
}

const cacheSchema = z.object({
  format: z.literal(1),
  entries: z.record(z.string(), z.record(z.string(), z.string())),
});

function keyOf(adapterName: string): string {
  return `${VERSION} on ${adapterName}`;
}

/** It is only a cache, so one that is damaged counts as empty. */
async function readEntries(cache: TuningCache): Promise<Record<string, Pinned>> {
  try {
    return cacheSchema.parse(JSON.parse((await cache.read()) ?? "")).entries;
  } catch {
    return {};
  }
}

export async function readTuning(cache: TuningCache, adapterName: string): Promise<Pinned> {
  return (await readEntries(cache))[keyOf(adapterName)] ?? {};
}

export async function writeTuning(cache: TuningCache, adapterName: string, pinned: Pinned): Promise<void> {
  const entries = { ...(await readEntries(cache)), [keyOf(adapterName)]: pinned };
  await cache.write(JSON.stringify({ format: 1, entries }, null, 2));
}

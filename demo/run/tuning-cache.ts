import type { TuningCache } from "../../src/index.ts";

const KEY = "shardlab-tuning";

/** The benchmark page writes it, and both pages read it. */
export const tuningCache: TuningCache = {
  read: async () => localStorage.getItem(KEY) ?? undefined,
  write: async (text) => localStorage.setItem(KEY, text),
};

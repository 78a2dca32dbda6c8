/** What tuning has found, kept by adapter and by version, since a new version may have other kernels. */
import { z } from "zod";
import { messageOf } from "../../errors.ts";
import type { AdapterSummary } from "../../gpu/adapter.ts";
import { type Pinned, requestedClass } from "../../kernels/tuning.ts";
import { VERSION } from "../../version.ts";

/** Somewhere to keep one text: a file, or a key of localStorage. */
export interface TuningCache {
  read(): Promise<string | undefined>;
  write(text: string): Promise<void>;
}

type Adapter = Pick<AdapterSummary, "name" | "class">;

const shapesSchema = z.record(z.string(), z.enum(["timed", "skipped"]));

const cacheSchema = z.object({
  format: z.literal(1),
  entries: z.record(z.string(), z.record(z.string(), z.string())),
  shapes: z.record(z.string(), shapesSchema).default({}),
});

export interface CacheEntry {
  /** The variants that beat the defaults. */
  pinned: Pinned;
  /** The shapes that runs have tuned for, whether or not there was time for them. They start no second tuning. */
  shapes: z.infer<typeof shapesSchema>;
}

/** A winner has only beaten one class's default, so each `SHARDLAB_CLASS` has an entry of its own. */
function keyOf({ name, class: ownClass }: Adapter): string {
  const used = requestedClass() ?? ownClass;
  return `${VERSION} on ${name}${used === ownClass ? "" : `, from the ${used} defaults`}`;
}

/** It is only a cache, so one that is damaged counts as empty. */
async function readWhole(cache: TuningCache, onWarning?: (text: string) => void): Promise<z.infer<typeof cacheSchema>> {
  const empty = { format: 1 as const, entries: {}, shapes: {} };
  let text: string | undefined;
  try {
    text = await cache.read();
    return text === undefined ? empty : cacheSchema.parse(JSON.parse(text));
  } catch (error) {
    onWarning?.(
      text === undefined
        ? `The cache of tuned kernels cannot be read, so it is ignored. ${messageOf(error)}`
        : "The cache of tuned kernels is damaged, so it is ignored. The next tuning will replace it.",
    );
    return empty;
  }
}

/**
 * An entry with no `shapes` is older than tiled attention. On a GPU its winners for attention never met the tiled
 * kernels, and would keep them out, so those alone are passed over.
 */
function entryOf({ entries, shapes }: z.infer<typeof cacheSchema>, adapter: Adapter): CacheEntry {
  const key = keyOf(adapter);
  const isOutdated = (pin: string): boolean =>
    !shapes[key] && adapter.class !== "software" && pin.startsWith("attention");
  const pins = Object.entries(entries[key] ?? {}).filter(([pin]) => !isOutdated(pin));
  return { pinned: Object.fromEntries(pins), shapes: shapes[key] ?? {} };
}

export async function readTuning(
  cache: TuningCache | undefined,
  adapter: Adapter,
  onWarning?: (text: string) => void,
): Promise<CacheEntry> {
  const whole = cache && (await readWhole(cache, onWarning));
  return whole ? entryOf(whole, adapter) : { pinned: {}, shapes: {} };
}

/** Reads the cache afresh before it writes, to keep what another run has added meanwhile. Returns the new entry. */
export async function updateTuning(
  cache: TuningCache,
  adapter: Adapter,
  update: (entry: CacheEntry) => CacheEntry,
): Promise<CacheEntry> {
  const [whole, key] = [await readWhole(cache), keyOf(adapter)];
  const entry = update(entryOf(whole, adapter));
  [whole.entries[key], whole.shapes[key]] = [entry.pinned, entry.shapes];
  await cache.write(JSON.stringify(whole, null, 2));
  return entry;
}

// Which files a repository has at one commit, from the hub or, failing that, from the cache.
import { z } from "zod";
import { InputError } from "../errors.ts";
import { type HubClient, Unavailable } from "./hub-http.ts";
import { nameOf, type Repository } from "./hub-name.ts";
import type { Store } from "./store.ts";
import { take } from "./streams.ts";
import { readJson, writeJson } from "./text.ts";

/** A change of layout takes a new number, so that versions which share a cache never misread each other. */
const CACHE_ROOT = "hub/v1";
const MAX_PAGE_BYTES = 2 ** 25;
/** The hub lists 1,000 entries on a page. */
const MAX_PAGES = 200;
/** With a cached list to fall back on, a bad network is not worth waiting for. */
const REFRESH_MS = 5000;
const SHA1 = /^[0-9a-f]{40}$/;
const SHA256 = /^[0-9a-f]{64}$/;

const sha1 = z.string().regex(SHA1);
const fileSchema = z.object({
  path: z.string(),
  size: z.int().min(0),
  /** Git's id. It names the file in the cache, so that no name from the server ever does. */
  oid: sha1,
  /** Set for a large file, of which git holds only a pointer. A gated repository may hide the hash. */
  lfs: z.object({ oid: z.string() }).nullish(),
});
const snapshotSchema = z.object({ commit: sha1, files: z.array(fileSchema) });
const pageSchema = z.array(
  z.union([fileSchema.extend({ type: z.literal("file") }), z.object({ type: z.string().regex(/^(?!file$)/) })]),
);

export type HubFile = z.output<typeof fileSchema>;
export type Snapshot = z.output<typeof snapshotSchema>;

/** The hash that a download must have, if the hub tells it. */
export function checksumOf({ oid, lfs, size }: HubFile) {
  if (!lfs) return { algorithm: "SHA-1", preamble: `blob ${size}\0`, hex: oid };
  return SHA256.test(lfs.oid) ? { algorithm: "SHA-256", preamble: "", hex: lfs.oid } : undefined;
}

/** Each endpoint has its own folder: the same name may mean another repository there. */
export function cacheFolder(client: HubClient, { kind, id }: Repository): string {
  return `${CACHE_ROOT}/${client.endpoint.replace(/^.*?\/\//, "").replace(/[^\w.-]/g, "_")}/${kind}/${id}`;
}

export async function resolveSnapshot(client: HubClient, cache: Store, repository: Repository): Promise<Snapshot> {
  const pathFor = (revision: string) =>
    `${cacheFolder(client, repository)}/revisions/${encodeURIComponent(revision)}.json`;
  const cached = await readCached(cache, pathFor(repository.revision));
  if (cached?.commit === repository.revision) return cached;

  const name = nameOf(repository);
  const api = `${client.endpoint}/api/${repository.kind}/${repository.id}`;
  const latest = `${api}/revision/${encodeURIComponent(repository.revision)}`;
  const get = <Value>(url: string, schema: z.ZodType<Value>) =>
    cached
      ? getJson(client, url, name, schema, Math.min(REFRESH_MS, client.patience.silenceMs))
      : client.retrying(name, () => getJson(client, url, name, schema));

  try {
    const commit = (await get(latest, z.object({ sha: sha1 }))).value.sha;
    if (commit === cached?.commit) return cached;
    const snapshot: Snapshot = { commit, files: [] };
    let url: string | undefined = `${api}/tree/${commit}?recursive=true`;
    for (let pages = 0; url !== undefined; pages++) {
      if (pages === MAX_PAGES) throw new InputError(`${name} has too many files to list. Download the ones you need.`);
      const page: Page<z.output<typeof pageSchema>> = await get(url, pageSchema);
      for (const entry of page.value) if ("path" in entry && isPlainPath(entry.path)) snapshot.files.push(entry);
      url = page.next;
    }
    for (const revision of new Set([commit, repository.revision])) await writeJson(cache, pathFor(revision), snapshot);
    return snapshot;
  } catch (error) {
    if (cached && error instanceof Unavailable) return cached;
    throw error;
  }
}

/** A damaged list counts as none. */
async function readCached(cache: Store, path: string): Promise<Snapshot | undefined> {
  return snapshotSchema.safeParse(await readJson(cache, path).catch(() => undefined)).data;
}

/** Callers join listed names to their own folders, so a name must not lead out of one. */
function isPlainPath(path: string): boolean {
  return !path.includes("\\") && path.split("/").every((name) => name !== "" && name !== "." && name !== "..");
}

interface Page<Value> {
  value: Value;
  next: string | undefined;
}

async function getJson<Value>(
  client: HubClient,
  url: string,
  name: string,
  schema: z.ZodType<Value>,
  silenceMs?: number,
): Promise<Page<Value>> {
  const { headers, body } = await client.get(url, name, { silenceMs });
  const text = new TextDecoder().decode(await take(body, MAX_PAGE_BYTES));
  try {
    const link = /<([^>]+)>;\s*rel="next"/.exec(headers.get("Link") ?? "")?.[1];
    // A mirror may pass on the hub's own link, so take only its query, which holds the cursor.
    return { value: schema.parse(JSON.parse(text)), next: link && new URL(new URL(link, url).search, url).href };
  } catch {
    throw new Unavailable("its answer is not a hub's, so HF_ENDPOINT is wrong or the network wants a sign-in");
  }
}

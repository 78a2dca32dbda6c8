import { InputError } from "../errors.ts";
import type { FileOptions } from "./host.ts";
import { download } from "./hub-download.ts";
import { HubClient, PATIENCE, type Patience } from "./hub-http.ts";
import { addressOf, isHubPath, nameOf, parseHubPath } from "./hub-name.ts";
import { cacheFolder, type HubFile, resolveSnapshot } from "./hub-snapshot.ts";
import { MemoryStore } from "./memory-store.ts";
import type { ByteRange, Entry, Store } from "./store.ts";
import { checkRange, isAFolder, missingFile, notAFolder } from "./store-errors.ts";

/** `store`, and beside its paths hf://ORG/NAME[@REVISION][/file], read-only. A file is downloaded when first read. */
export function withHub(store: Store, options: FileOptions, patience: Patience = PATIENCE): Store {
  return store instanceof HubStore ? store : new HubStore(store, options, patience);
}

interface Tree {
  commit: string;
  files: Map<string, HubFile>;
  /** The names in each folder. The repository itself is "". */
  folders: Map<string, Set<string>>;
}

class HubStore implements Store {
  /** Present only if the local store has it. */
  readonly lock: Store["lock"];
  readonly #local: Store;
  readonly #options: FileOptions;
  readonly #patience: Patience;
  readonly #cache: Store;
  /** A revision is looked up once, so that all its files come from one commit even if the branch moves. */
  readonly #trees = new Map<string, Promise<Tree>>();
  readonly #downloads = new Map<string, Promise<void>>();
  #knownClient: HubClient | undefined;

  constructor(local: Store, options: FileOptions, patience: Patience) {
    this.#local = local;
    this.#options = options;
    this.#patience = patience;
    this.#cache = options.cache ?? new MemoryStore();
    if (local.lock) this.lock = async (folder) => this.#writable(folder).lock?.(folder);
  }

  async stat(path: string): Promise<Entry | undefined> {
    if (!isHubPath(path)) return this.#local.stat(path);
    const { file, folder } = await this.#find(path);
    return file ? { kind: "file", size: file.size } : folder && { kind: "folder" };
  }

  async list(path: string): Promise<string[]> {
    if (!isHubPath(path)) return this.#local.list(path);
    const { file, folder } = await this.#find(path);
    if (file) throw notAFolder(path);
    return [...(folder ?? [])].sort();
  }

  async read(path: string, range?: ByteRange): Promise<Uint8Array> {
    if (!isHubPath(path)) return this.#local.read(path, range);
    const { repository, commit, file, folder } = await this.#find(path);
    if (!file) throw folder ? isAFolder(path) : missingFile(path);
    if (range) checkRange(path, range, file.size);

    const client = this.#client();
    const cached = `${cacheFolder(client, repository)}/files/${file.oid}`;
    await once(this.#downloads, cached, async () => {
      // The size matters: a browser that is closed in the middle of a write leaves an empty file.
      const entry = await this.#cache.stat(cached);
      if (entry?.kind === "file" && entry.size === file.size) return;
      const escaped = file.path.split("/").map(encodeURIComponent).join("/");
      const url = `${client.endpoint}/${addressOf(repository)}/resolve/${commit}/${escaped}`;
      await this.#cache.write(cached, download(client, { url, name: path, file }, this.#options.onProgress));
    });
    return this.#cache.read(cached, range);
  }

  async write(path: string, content: Uint8Array | AsyncIterable<Uint8Array>): Promise<void> {
    return this.#writable(path).write(path, content);
  }

  async append(path: string, content: Uint8Array): Promise<void> {
    return this.#writable(path).append(path, content);
  }

  async remove(path: string): Promise<void> {
    return this.#writable(path).remove(path);
  }

  #writable(path: string): Store {
    if (isHubPath(path)) throw new InputError(`${path} is on the hub, which is only read from. Give a local path.`);
    return this.#local;
  }

  /** Made on first use, so that a bad HF_ENDPOINT does not stop a run on local files. */
  #client(): HubClient {
    this.#knownClient ??= new HubClient(this.#options.hub, this.#patience);
    return this.#knownClient;
  }

  async #find(path: string) {
    const { repository, file } = parseHubPath(path);
    const { commit, files, folders } = await once(this.#trees, nameOf(repository), async () => {
      const snapshot = await resolveSnapshot(this.#client(), this.#cache, repository);
      return treeOf(snapshot.commit, snapshot.files);
    });
    return { repository, commit, file: files.get(file), folder: folders.get(file) };
  }
}

function treeOf(commit: string, files: readonly HubFile[]): Tree {
  const folders = new Map([["", new Set<string>()]]);
  for (const { path } of files) {
    const names = path.split("/");
    for (const [depth, name] of names.entries()) {
      const folder = names.slice(0, depth).join("/");
      folders.set(folder, (folders.get(folder) ?? new Set<string>()).add(name));
    }
  }
  return { commit, files: new Map(files.map((file) => [file.path, file])), folders };
}

/** Callers share one run of `work`. A failure is forgotten, so that a later call tries again. */
function once<Result>(runs: Map<string, Promise<Result>>, key: string, work: () => Promise<Result>): Promise<Result> {
  const known = runs.get(key);
  if (known) return known;
  const run = work();
  runs.set(key, run);
  run.catch(() => runs.delete(key));
  return run;
}

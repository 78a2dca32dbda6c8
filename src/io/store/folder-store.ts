/** A store of files on disk. It uses Node's file system module, which Deno has too, so that one class serves both. */
import type { FileHandle } from "node:fs/promises";
import { InputError, messageOf } from "../../errors.ts";
import { lockFile } from "./file-lock.ts";
import type { ByteRange, Entry, HeldFile, Store, Unlock } from "./store.ts";
import { checkRange, isAFolder, missingFile, notAFolder } from "./store-errors.ts";

const ABSOLUTE_PATH = /^(?:[a-z]:)?[\\/]/i;
/** Marks a file that is still being written, or whose writer was killed. */
const PARTIAL = ".shardlab-partial-";
const LOCK = ".shardlab-lock";
/** Node refuses to read or write 2 GiB in one call. */
const MOST_AT_ONCE = 2 ** 30;

/** Closes a held file once nothing can read it any more. */
const heldFiles = new FinalizationRegistry<FileHandle>((file) => void file.close().catch(() => undefined));

/** An import would break a browser's bundle. */
const fs = (): typeof import("node:fs/promises") => process.getBuiltinModule("node:fs/promises");

/** Relative paths start at `root`. */
export class FolderStore implements Store {
  readonly #root: string;

  constructor(root: string) {
    this.#root = root || ".";
  }

  async stat(path: string): Promise<Entry | undefined> {
    const info = await unlessAbsent("read", path, fs().stat(this.#locate(path)));
    return info && (info.isDirectory() ? { kind: "folder" } : { kind: "file", size: info.size });
  }

  async read(path: string, range?: ByteRange): Promise<Uint8Array> {
    const location = this.#locate(path);
    const info = await attempt("read", path, fs().stat(location));
    if (info.isDirectory()) throw isAFolder(path);
    // A pipe has no size, so it is read to its end.
    if (!range && info.size === 0) return new Uint8Array(await attempt("read", path, fs().readFile(location)));

    if (range) checkRange(path, range, info.size);
    const file = await attempt("read", path, fs().open(location));
    try {
      // The size is asked again, since a writer may have replaced the file before it was opened.
      return await readRange(file, path, range ?? { start: 0, length: (await file.stat()).size });
    } finally {
      await file.close();
    }
  }

  /** The operating system keeps a deleted file's bytes for as long as the file is open. */
  async hold(folder: string): Promise<Map<string, HeldFile>> {
    const held = new Map<string, HeldFile>();
    const holdFile = async (name: string): Promise<void> => {
      const path = `${folder}/${name}`;
      if ((await this.stat(path))?.kind !== "file") return;
      const file = await unlessAbsent("read", path, fs().open(this.#locate(path)));
      if (!file) return;
      const heldFile: HeldFile = { size: (await file.stat()).size, read: (range) => readRange(file, path, range) };
      heldFiles.register(heldFile, file);
      held.set(name, heldFile);
    };
    await Promise.all((await this.list(folder)).map(holdFile));
    return held;
  }

  /** Writes beside the target and then renames, which the file system does in one step. */
  async write(path: string, content: Uint8Array | AsyncIterable<Uint8Array>): Promise<void> {
    const target = await this.#prepareToReplace(path);
    const partial = `${folderOf(target)}${PARTIAL}${crypto.randomUUID()}`;
    const file = await attempt("write", path, fs().open(partial, "wx"));
    try {
      try {
        for await (const chunk of content instanceof Uint8Array ? [content] : content) {
          await attempt("write", path, writeAll(file, chunk));
        }
        // Without this, a power cut could keep the new name and lose the bytes.
        await attempt("write", path, file.datasync());
      } finally {
        await file.close();
      }
      await attempt("write", path, fs().rename(partial, target));
    } catch (error) {
      await fs()
        .unlink(partial)
        .catch(() => undefined); // The first fault is the one to report.
      throw error;
    }
  }

  async append(path: string, content: Uint8Array): Promise<void> {
    const location = this.#locate(path);
    await attempt("write", path, fs().mkdir(folderOf(location), { recursive: true }));
    await attempt("write", path, fs().appendFile(location, content));
  }

  async list(path: string): Promise<string[]> {
    const names = await fs()
      .readdir(this.#locate(path))
      .catch((error: unknown) => (codeOf(error) === "ENOENT" ? [] : Promise.reject(explain(error, "list", path))));
    return names.filter((name) => !name.startsWith(PARTIAL) && name !== LOCK).sort();
  }

  async remove(path: string): Promise<void> {
    await unlessAbsent("delete", path, fs().rm(this.#locate(path), { recursive: true }));
  }

  /** The lock is the operating system's, so it ends with the process, however that ends. */
  async lock(folder: string): Promise<Unlock | undefined> {
    const location = this.#locate(folder);
    const made = await missingFolders(location);
    await attempt("write", folder, fs().mkdir(location, { recursive: true }));
    const path = `${location}/${LOCK}`;
    const file = await attempt("write", folder, lockFile(path));
    if (!file) return undefined;
    // The last holder may have deleted the file just after we opened it.
    const current = await fs()
      .stat(path)
      .catch(() => undefined);
    if (!current || (file.inode !== null && file.inode !== current.ino)) {
      file.release();
      return this.lock(folder);
    }
    for (const name of await fs().readdir(location)) {
      if (name.startsWith(PARTIAL)) await this.remove(`${folder}/${name}`);
    }
    let unlocking: Promise<void> | undefined;
    const unlock = async (): Promise<void> => {
      await fs()
        .unlink(path)
        .catch(() => undefined);
      // Only empty folders go.
      for (const leftover of made)
        await fs()
          .rmdir(leftover)
          .catch(() => undefined);
      file.release();
    };
    // A second call must do nothing, since by then the lock may be another's.
    return () => (unlocking ??= unlock());
  }

  #locate(path: string): string {
    return ABSOLUTE_PATH.test(path) ? path : `${this.#root}/${path}`;
  }

  /** Where the new file goes. A rename would replace a link, pipe or device itself, so look at what is there first. */
  async #prepareToReplace(path: string): Promise<string> {
    const location = this.#locate(path);
    const existing = await fs()
      .stat(location)
      .catch(() => undefined);
    if (existing?.isFile()) return attempt("write", path, fs().realpath(location));
    if (existing?.isDirectory()) throw isAFolder(path);
    if (existing) throw new InputError(`${path} is a device or a pipe. Give the path of an ordinary file.`);
    await attempt("write", path, fs().mkdir(folderOf(location), { recursive: true }));
    return location;
  }
}

async function readRange(file: FileHandle, path: string, { start, length }: ByteRange): Promise<Uint8Array> {
  const bytes = new Uint8Array(length);
  for (let filled = 0; filled < length; ) {
    const count = Math.min(length - filled, MOST_AT_ONCE);
    const { bytesRead } = await attempt("read", path, file.read(bytes, filled, count, start + filled));
    if (bytesRead === 0) throw new Error(`${path} got shorter while it was being read.`);
    filled += bytesRead;
  }
  return bytes;
}

/** Everything up to and including the last separator. */
function folderOf(location: string): string {
  const lastBackslash = process.platform === "win32" ? location.lastIndexOf("\\") : -1;
  return location.slice(0, Math.max(location.lastIndexOf("/"), lastBackslash) + 1);
}

/** The folder and those above it, as far as they do not exist. */
async function missingFolders(location: string): Promise<string[]> {
  if (
    location === "" ||
    (await fs()
      .lstat(location)
      .catch(() => undefined))
  )
    return [];
  return [location, ...(await missingFolders(folderOf(location).slice(0, -1)))];
}

async function writeAll(file: FileHandle, bytes: Uint8Array): Promise<void> {
  for (let written = 0; written < bytes.length; ) {
    written += (await file.write(bytes.subarray(written, written + MOST_AT_ONCE))).bytesWritten;
  }
}

type Action = "read" | "write" | "list" | "delete";

/** Gives the result of a call to the file system, or an error that tells the user what to do. */
function attempt<Result>(action: Action, path: string, call: Promise<Result>): Promise<Result> {
  return call.catch((error: unknown) => Promise.reject(explain(error, action, path)));
}

/** As `attempt`, but a path that does not exist gives undefined. */
function unlessAbsent<Result>(action: Action, path: string, call: Promise<Result>): Promise<Result | undefined> {
  const isAbsent = (error: unknown): boolean => codeOf(error) === "ENOENT" || codeOf(error) === "ENOTDIR";
  return call.catch((error: unknown) => (isAbsent(error) ? undefined : Promise.reject(explain(error, action, path))));
}

function codeOf(error: unknown): string | undefined {
  return (error as NodeJS.ErrnoException | undefined)?.code;
}

/** A fault that another path would cure is bad input. Any other, such as a full disk, is a failed run. */
function explain(error: unknown, action: Action, path: string): Error {
  const code = codeOf(error);
  const failure = `Cannot ${action} ${path}`;
  if (code === "ENOENT") {
    return action === "read" ? missingFile(path) : new InputError(`${failure}: no such folder. Choose another path.`);
  }
  if (code === "EISDIR") return isAFolder(path);
  // Making a folder reports "already exists" when a file has its name.
  if (code === "ENOTDIR" || code === "EEXIST") return notAFolder(path);
  if (code === "EACCES" || code === "EPERM") {
    return new InputError(`${failure}: permission denied. Change its permissions, or choose another path.`);
  }
  // Deno has not been given the permission, and its message names the flag.
  if (error instanceof Error && error.name === "NotCapable") return new InputError(`${failure}: ${error.message}`);
  if (code === "EROFS") {
    return new InputError(`${failure}: the disk is read-only. Choose another path.`);
  }
  return new Error(`${failure}: ${messageOf(error)}`, { cause: error });
}

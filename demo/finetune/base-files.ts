/** How the library reaches a base model's files. */
import { InputError, type Store, type TrainerOptions } from "../../src/index.ts";
import { labStore } from "../runs/shelf.ts";

export type FileOptions = Pick<TrainerOptions, "cache" | "hub" | "onProgress">;
export type Progress = Parameters<NonNullable<FileOptions["onProgress"]>>[0];

export type Hub = NonNullable<FileOptions["hub"]>;

export interface BaseAccess {
  folder: string;
  /** What model.from is. */
  path: string;
  /** The library's cache keeps the files of each hub apart. */
  endpoint?: string;
}

/** Each model has a cache of its own, so that deleting its folder frees all that it took. */
export async function cacheIn(folder: string): Promise<Store> {
  const store = await labStore;
  const inside = (path: string): string => `${folder}/cache/${path}`;
  return {
    stat: (path) => store.stat(inside(path)),
    read: (path, range) => store.read(inside(path), range),
    write: (path, content) => store.write(inside(path), content),
    append: (path, content) => store.append(inside(path), content),
    list: (path) => store.list(inside(path)),
    remove: (path) => store.remove(inside(path)),
  };
}

/** A kept model is read with no request, so it works whatever has become of it on the hub, and needs no token. */
export async function keptFilesOf({ folder, endpoint }: BaseAccess): Promise<FileOptions> {
  return { cache: await cacheIn(folder), hub: { endpoint, offline: true } };
}

/** Throws an error of opening a run, with the lab's own advice if the fault is its base's. */
export function explainBase(error: unknown): never {
  const message = error instanceof InputError ? error.message : "";
  if (message.includes("has other weights than it was trained on")) {
    throw new InputError(
      "The model under Base model has other weights than this run started from. Delete it under In this browser, and " +
        "load the first one again. The adapter can still be downloaded.",
    );
  }
  if (/holds only an adapter|offline mode/.test(message)) {
    throw new InputError("The base model's files are damaged. Delete it under In this browser, and load it again.");
  }
  throw error;
}

/** Of the files at the top of a model's folder, those that the library may read. */
export function isModelFile(name: string): boolean {
  return /^(?!consolidated)[^/\\]*\.(safetensors|json|jinja)$|^merges\.txt$/.test(name);
}

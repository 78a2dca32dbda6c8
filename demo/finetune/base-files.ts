/** How the library reaches a base model's files. */
import { InputError, type Store, type TrainerOptions } from "../../src/index.ts";
import { labStore } from "../runs/shelf.ts";

export type FileOptions = Pick<TrainerOptions, "cache" | "hub" | "onProgress">;
export type Progress = Parameters<NonNullable<FileOptions["onProgress"]>>[0];

export interface BaseAccess {
  folder: string;
  hub: NonNullable<FileOptions["hub"]>;
}

export function isDownload({ task }: Progress): boolean {
  return task.startsWith("Downloading");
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

/** A run downloads nothing: the visitor has not agreed to its size, and an adapter fits only the weights that it had. */
export async function keptFilesOf({ folder, hub }: BaseAccess): Promise<FileOptions> {
  const onProgress = (progress: Progress): void => {
    if (!isDownload(progress)) return;
    throw new InputError(
      "The base model has changed on the hub, or lost some files here. Delete it, and load it again.",
    );
  };
  return { cache: await cacheIn(folder), hub, onProgress };
}

/** Of the files at the top of a model's folder, those that the library may read. */
export function isModelFile(name: string): boolean {
  return /^(?!consolidated)[^/\\]*\.(safetensors|json|jinja)$|^merges\.txt$/.test(name);
}

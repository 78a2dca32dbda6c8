/**
 * The base models that this browser keeps. Each is a folder shardlab/models/ID:
 *   model.json   what it is. This is written last, so a folder without one is not a model
 *   cache/       the library's cache: a hub model's files, and large tokenized texts
 *   NAME/        for any other model, a Hugging Face folder
 */
import { labStore, readVersioned, writeVersioned } from "../runs/shelf.ts";

export interface Base {
  folder: string;
  /** What model.from is. */
  path: string;
  /** The hub that it came from, if any. Empty means the library's own. */
  endpoint?: string;
  bytes: number;
  /** The longest sequence that it takes. */
  context: number;
  isChat: boolean;
  warnings: string[];
}

export function keepBase({ folder, ...base }: Base): Promise<void> {
  return writeVersioned(`${folder}/model.json`, base);
}

/** Newest first. */
export async function listBases(): Promise<Base[]> {
  const folders = (await (await labStore).list("models")).reverse().map((id) => `models/${id}`);
  const read = async (folder: string): Promise<Base[]> => {
    const base = await readVersioned<Base>(`${folder}/model.json`);
    return base ? [{ ...base, folder }] : [];
  };
  return (await Promise.all(folders.map(read))).flat();
}

/** Locked while it is filled, so that `sweepBases` in another tab leaves it alone. */
export function whileFilling<T>(folder: string, fill: () => Promise<T>): Promise<T> {
  return navigator.locks.request(`shardlab ${folder}`, fill);
}

/** Deletes what loads left behind when they failed, were stopped, or lost their tab. */
export async function sweepBases(): Promise<void> {
  const store = await labStore;
  for (const id of await store.list("models")) {
    const sweep = async (lock: Lock | null): Promise<void> => {
      if (lock && !(await store.stat(`models/${id}/model.json`))) await store.remove(`models/${id}`);
    };
    // A worker that has just been ended may still hold a file. The next sweep gets it.
    await navigator.locks.request(`shardlab models/${id}`, { ifAvailable: true }, sweep).catch(() => {});
  }
}

export async function deleteBase({ folder }: Base): Promise<void> {
  const store = await labStore;
  await store.remove(`${folder}/model.json`);
  await sweepBases();
}

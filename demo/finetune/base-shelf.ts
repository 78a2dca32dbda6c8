/**
 * The base models that this browser keeps. Each is a folder shardlab/models/ID:
 *   model.json   what it is. This is written last, so a folder without one is an interrupted load
 *   cache/       the library's cache: a hub model's files, and large tokenized texts
 *   NAME/        for any other model, a Hugging Face folder
 */

import { sizeOf } from "../runs/inventory.ts";
import { labStore, newId, readVersioned, writeVersioned } from "../runs/shelf.ts";
import type { Named } from "./base-names.ts";

const MODELS = "models";

/** A worker that has just been ended takes a moment to let go of its folder. */
const LOCK_WAIT_MS = 4000;

export interface Base extends Named {
  folder: string;
  /** The hub that it came from, if any. Empty means the library's own. */
  endpoint?: string;
  bytes: number;
  /** The longest sequence that it takes. */
  context: number;
  isChat: boolean;
  warnings: string[];
}

/** Anything under models/, whether it can be used or not. */
export interface Stored {
  folder: string;
  state: "whole" | "loading" | "interrupted" | "damaged";
  /** All that deleting it frees. */
  bytes: number;
  /** Unless its model.json is missing or cannot be read. */
  base?: Base;
}

export function newBaseFolder(): string {
  return `${MODELS}/${newId()}`;
}

export function keepBase({ folder, ...base }: Base): Promise<void> {
  return writeVersioned(`${folder}/model.json`, base);
}

/** Newest first. */
export async function listStored(): Promise<Stored[]> {
  const store = await labStore;
  const { held = [] } = await navigator.locks.query();
  const describe = async (id: string): Promise<Stored> => {
    const folder = `${MODELS}/${id}`;
    const [base, bytes] = await Promise.all([readBase(folder), sizeOf(folder)]);
    if (base) {
      const isWhole = (await sizeOf(base.path.startsWith("hf://") ? `${folder}/cache/hub` : base.path)) >= base.bytes;
      return { folder, bytes, base, state: isWhole ? "whole" : "damaged" };
    }
    if (held.some(({ name }) => name === lockOf(folder))) return { folder, bytes, state: "loading" };
    return { folder, bytes, state: (await store.stat(`${folder}/model.json`)) ? "damaged" : "interrupted" };
  };
  return Promise.all((await store.list(MODELS)).reverse().map(describe));
}

export function usable(stored: readonly Stored[]): Base[] {
  return stored.flatMap(({ state, base }) => (state === "whole" && base ? [base] : []));
}

/** Locked while it is filled, so that no tab takes it for an interrupted load. */
export function whileFilling<T>(folder: string, fill: () => Promise<T>): Promise<T> {
  return navigator.locks.request(lockOf(folder), fill);
}

/** False if it is being filled. */
export async function deleteStored(folder: string): Promise<boolean> {
  const signal = AbortSignal.timeout(LOCK_WAIT_MS);
  try {
    await navigator.locks.request(lockOf(folder), { signal }, async () => (await labStore).remove(folder));
    return true;
  } catch (error) {
    if (error === signal.reason) return false;
    throw error;
  }
}

function lockOf(folder: string): string {
  return `shardlab ${folder}`;
}

async function readBase(folder: string): Promise<Base | undefined> {
  const base = await readVersioned<Base>(`${folder}/model.json`);
  if (typeof base?.path !== "string" || !Array.isArray(base.warnings)) return undefined;
  // The first version wrote no key, and its settings have the path.
  return { ...base, key: base.key ?? base.path, folder };
}

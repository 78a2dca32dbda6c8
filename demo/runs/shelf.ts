/**
 * The runs that this browser keeps, in its origin-private file system. Each is a folder shardlab/VIEW/ID:
 *   experiment.json   the settings, and the name of the visitor's own text
 *   data/NAME         that text: a file, a folder, or a .bin with its .idx beside it
 *   before.json       for a fine-tune, the held-out loss of its base
 *   run/              a run folder, as the command writes one
 */
import { MemoryStore, OpfsStore, type StepMetrics, type Store } from "../../src/index.ts";
import type { Settings } from "../experiment/control.ts";
import type { View } from "../experiment/experiments.ts";

const FORMAT = 1;

/** A worker that has just been ended takes a moment to let go of its run. */
const LOCK_WAIT_MS = 4000;

export interface RunRecord {
  folder: string;
  settings: Settings;
  textName?: string;
}

export interface OwnText {
  /** What data.path would be, beside these files. */
  name: string;
  files: Map<string, Uint8Array>;
}

export interface KeptRun extends RunRecord {
  history: StepMetrics[];
}

/** Where the browser keeps no files, each thread gets an empty store of its own, and runs just do not last. */
export const labStore: Promise<Store> = OpfsStore.open("shardlab").catch(() => new MemoryStore());

export function newId(): string {
  return `${Date.now()}-${Math.random().toString(36).slice(2, 6)}`;
}

export function newRecord(view: View, settings: Settings, textName?: string): RunRecord {
  return { folder: `${view}/${newId()}`, settings, textName };
}

export function startOf({ folder }: RunRecord): Date {
  return new Date(Number.parseInt(folder.split("/")[1], 10));
}

export function textPathOf({ folder, textName = "" }: RunRecord, name = textName): string {
  return `${folder}/data/${name.replaceAll("\\", "_")}`;
}

export async function writeOwnText(record: RunRecord, { files }: OwnText): Promise<void> {
  const store = await labStore;
  for (const [name, content] of files) await store.write(textPathOf(record, name), content);
}

export async function readOwnText(record: RunRecord): Promise<OwnText | undefined> {
  if (!record.textName) return undefined;
  const [store, files] = [await labStore, new Map<string, Uint8Array>()];
  const readFolder = async (folder: string): Promise<void> => {
    for (const name of await store.list(textPathOf(record, folder))) {
      const path = textPathOf(record, folder + name);
      if ((await store.stat(path))?.kind === "folder") await readFolder(`${folder}${name}/`);
      else files.set(folder + name, await store.read(path));
    }
  };
  await readFolder("");
  return { name: record.textName, files };
}

export async function writeVersioned(path: string, fields: object): Promise<void> {
  await (await labStore).write(path, new TextEncoder().encode(JSON.stringify({ format: FORMAT, ...fields })));
}

/** Undefined if it is missing, damaged or of a later format. */
export async function readVersioned<Fields>(path: string): Promise<Fields | undefined> {
  const json = await readText(path)
    .then(JSON.parse)
    .catch(() => undefined);
  return json?.format === FORMAT ? json : undefined;
}

export function writeRecord({ folder, ...record }: RunRecord): Promise<void> {
  return writeVersioned(`${folder}/experiment.json`, record);
}

export function writeLossBefore(folder: string, loss: number): Promise<void> {
  return writeVersioned(`${folder}/before.json`, { loss });
}

export async function readLossBefore(folder: string): Promise<number | undefined> {
  return (await readVersioned<{ loss: number }>(`${folder}/before.json`))?.loss;
}

async function readText(path: string): Promise<string> {
  return new TextDecoder().decode(await (await labStore).read(path));
}

export async function readHistory(folder: string): Promise<StepMetrics[]> {
  const lines = (await readText(`${folder}/run/metrics.jsonl`)).split("\n").filter(Boolean);
  return lines.map((line) => JSON.parse(line));
}

/** Newest first. One that is damaged, has no steps or is of a later format is passed over, and left as it is. */
export async function listRuns(view: View): Promise<KeptRun[]> {
  const store = await labStore;
  const read = async (id: string): Promise<KeptRun[]> => {
    const folder = `${view}/${id}`;
    const { format, settings, textName } = JSON.parse(await readText(`${folder}/experiment.json`));
    const history = await readHistory(folder);
    return format === FORMAT && history.length > 0 ? [{ folder, settings, textName, history }] : [];
  };
  const runs = await Promise.all((await store.list(view)).reverse().map((id) => read(id).catch(() => [])));
  return runs.flat();
}

/** False if another tab has the run open. Holding a lock also keeps a hidden tab from being frozen. */
export async function withRunLock(record: RunRecord, work: () => Promise<void>): Promise<boolean> {
  const signal = AbortSignal.timeout(LOCK_WAIT_MS);
  try {
    await navigator.locks.request(`shardlab ${record.folder}`, { signal }, work);
    return true;
  } catch (error) {
    if (error === signal.reason) return false;
    throw error;
  }
}

export function deleteRun(record: RunRecord): Promise<boolean> {
  return withRunLock(record, async () => (await labStore).remove(record.folder));
}

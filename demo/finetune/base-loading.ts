/** The worker's side of loading a base model: from the hub, from a folder, or from one of Train's runs. */
import { InputError, MemoryStore, type Recipe, TrainedModel, type TrainerOptions } from "../../src/index.ts";
import { sum } from "../components/format.ts";
import { exportRun } from "../runs/model-files.ts";
import { labStore } from "../runs/shelf.ts";
import { cacheIn, type FileOptions, type Hub, keptFilesOf, type Progress } from "./base-files.ts";
import { folderNameOf, identityOf } from "./base-names.ts";
import { type Base, keepBase, listStored, usable, whileFilling } from "./base-shelf.ts";

type HubFiles = FileOptions & Pick<TrainerOptions, "onNotice">;
type OnProgress = (progress: Progress) => void;

/** A model on the hub that can be loaded. */
export interface Quote {
  /** The name that was looked up. */
  asked: string;
  /** The same with its commit, so that the download is of the files that were looked at. */
  path: string;
  bytes: number;
}

/** A file to copy: the user's, or one that this browser keeps. */
interface Readable {
  name: string;
  size: number;
  read(start: number, length: number): Promise<Uint8Array>;
}

const COPIED_AT_ONCE = 2 ** 23;
/** 64 bits tell apart all the models that one person will ever load. */
const DIGEST_BYTES = 8;

/** It fetches the model's config, and no weights. `kept` is set if this browser has that very commit. */
export async function lookUpBase(asked: string, hub: Hub): Promise<Quote & { kept?: Base }> {
  const { path, model, bytes } = await TrainedModel.lookUp(new MemoryStore(), asked, { hub });
  checkIsDecoder(model);
  return { asked, path, bytes, kept: await findTwin(path, bytes) };
}

export function downloadBase(folder: string, { asked, path }: Quote, hub: Hub, onProgress: OnProgress): Promise<Base> {
  return whileFilling(folder, async () => {
    const sizes = new Map<string, number>();
    const report = (progress: Progress): void => {
      if (progress.task.startsWith("Downloading")) sizes.set(progress.task, progress.total);
      onProgress(progress);
    };
    // A wait is shown as a task with no size.
    const onNotice = (task: string): void => onProgress({ task, done: 0, total: 0 });
    const facts = await examine(path, { cache: await cacheIn(folder), hub, onProgress: report, onNotice });
    const bytes = sum([...sizes.values()]);
    return keepOnce({ ...facts, folder, path, key: path, asked, endpoint: hub.endpoint, bytes });
  });
}

/** A page cannot come back to a user's folder after a reload, so it keeps a copy. */
export function copyFolder(
  folder: string,
  name: string,
  files: readonly File[],
  onProgress: OnProgress,
): Promise<Base> {
  return copy(folder, name, files.map(readableOf), onProgress);
}

/** A copy too, since the run may be trained further or deleted, and an adapter's base must stay as it was. */
export async function copyRun(folder: string, model: string, runFolder: string, onProgress: OnProgress): Promise<Base> {
  const { step, files } = await exportRun(runFolder, { format: "hf" });
  const readables = Object.entries(files).map(([name, content]) => readableOf(new File([content.slice()], name)));
  return copy(folder, `${model}-step-${step}`, readables, onProgress);
}

async function copy(folder: string, given: string, files: readonly Readable[], onProgress: OnProgress): Promise<Base> {
  const [name, bytes] = [folderNameOf(given), sum(files.map(({ size }) => size))];
  const [key, path] = [`models/${await digestOf(files, onProgress)}/${name}`, `${folder}/${name}`];
  const fill = async (): Promise<Base> => {
    for (const file of files)
      await (await labStore).write(`${path}/${file.name}`, piecesOf(file, "Copying", onProgress));
    return keepOnce({ ...(await examine(path)), folder, path, key, bytes });
  };
  return (await findTwin(key, bytes)) ?? whileFilling(folder, fill);
}

/** Another tab may have loaded the same model meanwhile. Then that copy is the one, and the caller deletes this. */
function keepOnce(base: Base): Promise<Base> {
  return navigator.locks.request("shardlab models", async () => {
    const twin = await findTwin(base.key, base.bytes);
    if (!twin) await keepBase(base);
    return twin ?? base;
  });
}

/** The kept model with the same contents, if there is one. */
async function findTwin(key: string, bytes: number): Promise<Base | undefined> {
  for (const base of usable(await listStored())) {
    const isFromHub = base.path.startsWith("hf://");
    if (isFromHub !== key.startsWith("hf://") || (!isFromHub && base.bytes !== bytes)) continue;
    // One that cannot be read is no twin, so that loading the model again gives a copy that works.
    if ((await identify(base).catch(() => undefined)) === identityOf(key)) return base;
  }
}

/** It goes by the stored files and not by the key, since the first version's keys say nothing of the contents. */
async function identify(base: Base): Promise<string> {
  const store = await labStore;
  if (base.path.startsWith("hf://")) return (await TrainedModel.lookUp(store, base.path, await keptFilesOf(base))).path;
  const stored = async (name: string): Promise<Readable> => {
    const path = `${base.path}/${name}`;
    const entry = await store.stat(path);
    const size = entry?.kind === "file" ? entry.size : 0;
    return { name, size, read: (start, length) => store.read(path, { start, length }) };
  };
  return digestOf(await Promise.all((await store.list(base.path)).map(stored)), () => {});
}

/** Web Crypto cannot stream, so this is a hash of the files' names and of the hashes of their pieces. */
async function digestOf(files: readonly Readable[], onProgress: OnProgress): Promise<string> {
  const sha256 = async (bytes: Uint8Array): Promise<number[]> => [
    ...new Uint8Array(await crypto.subtle.digest("SHA-256", bytes.slice())),
  ];
  const hashes: [name: string, pieces: number[][]][] = [];
  for (const file of files.toSorted((a, b) => (a.name < b.name ? -1 : 1))) {
    hashes.push([file.name, await Array.fromAsync(piecesOf(file, "Reading", onProgress), sha256)]);
  }
  const digest = (await sha256(new TextEncoder().encode(JSON.stringify(hashes)))).slice(0, DIGEST_BYTES);
  return digest.map((byte) => byte.toString(16).padStart(2, "0")).join("");
}

async function* piecesOf(
  { name, size, read }: Readable,
  verb: string,
  onProgress: OnProgress,
): AsyncGenerator<Uint8Array> {
  for (let done = 0; done < size; done += COPIED_AT_ONCE) {
    onProgress({ task: `${verb} ${name}`, done, total: size });
    yield await read(done, Math.min(COPIED_AT_ONCE, size - done));
  }
}

function readableOf(file: File): Readable {
  const read: Readable["read"] = async (start, length) =>
    new Uint8Array(await file.slice(start, start + length).arrayBuffer());
  return { name: file.name, size: file.size, read };
}

async function examine(path: string, files?: HubFiles): Promise<Pick<Base, "context" | "isChat" | "warnings">> {
  const { recipe, isChat, warnings } = await TrainedModel.open(await labStore, path, files);
  checkIsDecoder(recipe.model);
  return { context: Number(recipe.model.context), isChat, warnings };
}

const DECODERS = ["llama", "mixtral", "qwen3", "qwen3-moe", "gemma3", "gpt2", "deepseek-v3"];

function checkIsDecoder({ type }: Recipe["model"]): void {
  if (DECODERS.includes(type)) return;
  throw new InputError(
    `That is a ${type}, which only the command fine-tunes. Give a decoder of text, such as a Llama.`,
  );
}

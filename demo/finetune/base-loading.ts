/** The worker's side of loading a base model: from the hub, from a folder, or from one of Train's runs. */
import { InputError, MemoryStore, TrainedModel, type TrainerOptions, withHub } from "../../src/index.ts";
import { sum } from "../components/format.ts";
import { labStore, newId } from "../runs/shelf.ts";
import { type BaseAccess, cacheIn, type FileOptions, isDownload, isModelFile, type Progress } from "./base-files.ts";
import { type Base, keepBase, whileFilling } from "./base-shelf.ts";

type Hub = BaseAccess["hub"];
type HubFiles = FileOptions & Pick<TrainerOptions, "onNotice">;
type OnProgress = (progress: Progress) => void;

const COPIED_AT_ONCE = 2 ** 23;

/** About how many bytes loading it would download. It fetches no file. */
export async function lookUpBase(path: string, hub: Hub): Promise<number> {
  const store = withHub(new MemoryStore(), { hub });
  const entries = await Promise.all(
    (await store.list(path)).filter(isModelFile).map((name) => store.stat(`${path}/${name}`)),
  );
  return sum(entries.map((entry) => (entry?.kind === "file" ? entry.size : 0)));
}

export function downloadBase(path: string, hub: Hub, onProgress: OnProgress): Promise<Base> {
  return addBase(async (folder) => {
    const sizes = new Map<string, number>();
    const report = (progress: Progress): void => {
      if (isDownload(progress)) sizes.set(progress.task, progress.total);
      onProgress(progress);
    };
    // A wait is shown as a task with no size.
    const onNotice = (task: string): void => onProgress({ task, done: 0, total: 0 });
    const facts = await examine(path, { cache: await cacheIn(folder), hub, onProgress: report, onNotice });
    return { ...facts, path, endpoint: hub.endpoint, bytes: sum([...sizes.values()]) };
  });
}

/** A page cannot come back to a visitor's folder after a reload, so it keeps a copy. */
export function copyFolder(name: string, files: readonly File[], onProgress: OnProgress): Promise<Base> {
  async function* piecesOf(file: File): AsyncGenerator<Uint8Array> {
    for (let done = 0; done < file.size; done += COPIED_AT_ONCE) {
      onProgress({ task: `Copying ${file.name}`, done, total: file.size });
      yield new Uint8Array(await file.slice(done, done + COPIED_AT_ONCE).arrayBuffer());
    }
  }
  return addFolder(name, async (path) => {
    for (const file of files) await (await labStore).write(`${path}/${file.name}`, piecesOf(file));
  });
}

/** A copy too, since the run may be trained further or deleted, and an adapter's base must stay as it was. */
export function copyRun(name: string, runFolder: string): Promise<Base> {
  return addFolder(name, async (path) => (await TrainedModel.open(await labStore, `${runFolder}/run`)).export(path));
}

function addFolder(name: string, write: (path: string) => Promise<void>): Promise<Base> {
  // The name goes into links and commands, and must not be that of the files beside it.
  const plain = name.replace(/^\W|[^\w.-]|^(cache|model\.json)$/g, "_").slice(0, 100);
  return addBase(async (folder) => {
    const [store, path] = [await labStore, `${folder}/${plain}`];
    await write(path);
    const entries = await Promise.all((await store.list(path)).map((file) => store.stat(`${path}/${file}`)));
    const bytes = sum(entries.map((entry) => (entry?.kind === "file" ? entry.size : 0)));
    return { ...(await examine(path)), path, bytes };
  });
}

function addBase(fill: (folder: string) => Promise<Omit<Base, "folder">>): Promise<Base> {
  const folder = `models/${newId()}`;
  return whileFilling(folder, async () => {
    const base = { ...(await fill(folder)), folder };
    await keepBase(base);
    return base;
  });
}

async function examine(path: string, files?: HubFiles): Promise<Pick<Base, "context" | "isChat" | "warnings">> {
  const { recipe, isChat, warnings } = await TrainedModel.open(await labStore, path, files);
  const { type } = recipe.model;
  if (type !== "llama" && type !== "mixtral") {
    throw new InputError(
      `That is a ${type}, which only the command fine-tunes. Give a decoder of text, such as a Llama.`,
    );
  }
  return { context: Number(recipe.model.context), isChat, warnings };
}

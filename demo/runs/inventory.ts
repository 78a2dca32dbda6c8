/** All that one view has in storage. It comes from the folders themselves, so nothing can be there and go unlisted. */
import { computed, signal } from "@preact/signals";
import { sum } from "../components/format.ts";
import type { View } from "../experiment/experiments.ts";
import { messageOf, type Problem } from "../shell/problem.ts";
import {
  deleteFolder,
  type KeptRun,
  labStore,
  listFolders,
  readStored,
  type Stored,
  sweepExport,
  writeName,
} from "./shelf.ts";

export type Entry = Stored & { bytes: number };

/** The folders that some view lists. Train lists any other, which a later release may have made. */
const LISTED = ["train", "finetune", "diffuse", "models"];

export class Inventory {
  /** Newest first. */
  readonly entries = signal<readonly Entry[]>([]);
  readonly runs = computed<readonly KeptRun[]>(() =>
    this.entries.value.flatMap((entry) => (entry.kind === "run" ? [entry] : [])),
  );
  /** Why the last thing that was asked of an entry could not be done. */
  readonly problem = signal<(Problem & { folder: string }) | undefined>(undefined);
  private reading: Promise<void> = Promise.resolve();

  constructor(private readonly view: View) {
    // Another tab may have stored or deleted something.
    addEventListener("focus", () => this.refresh());
    this.refresh();
  }

  /** One reading follows another, so that an older one never has the last word. */
  refresh(): Promise<void> {
    const read = (): Promise<void> => this.read();
    this.reading = this.reading.then(read, read);
    return this.reading;
  }

  delete(folder: string): Promise<void> {
    return this.attempt(folder, "That could not be deleted", async () => {
      if (!(await deleteFolder(folder))) throw new Error("It is open in another tab. Close it there first.");
    });
  }

  rename(folder: string, name: string): Promise<void> {
    return this.attempt(folder, "The name could not be saved", () => writeName(folder, name.trim()));
  }

  private async attempt(folder: string, title: string, work: () => Promise<void>): Promise<void> {
    this.problem.value = undefined;
    await work().catch((error) => {
      this.problem.value = { folder, title, cause: messageOf(error) };
    });
    await this.refresh();
  }

  private async read(): Promise<void> {
    const entryOf = async (folder: string): Promise<Entry> => {
      await sweepExport(folder).catch(() => {}); // What stays counts towards the run's size, and goes with it.
      return { ...(await readStored(folder)), bytes: await sizeOf(folder) };
    };
    const strayOf = async (folder: string): Promise<Entry> => ({ kind: "later", folder, bytes: await sizeOf(folder) });
    const roots = this.view === "train" ? await (await labStore).list("") : [];
    this.entries.value = await Promise.all([
      ...(await listFolders(this.view)).map(entryOf),
      ...roots.filter((name) => !LISTED.includes(name)).map(strayOf),
    ]);
  }
}

/** Of a file, or of all that a folder holds. What a live run or another tab deletes meanwhile counts for nothing. */
export async function sizeOf(path: string): Promise<number> {
  const store = await labStore;
  const entry = await store.stat(path).catch(() => undefined);
  if (entry?.kind !== "folder") return entry?.size ?? 0;
  const names = await store.list(path).catch(() => []);
  return sum(await Promise.all(names.map((name) => sizeOf(`${path}/${name}`))));
}

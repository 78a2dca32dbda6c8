/** The folder in which a search keeps its finished trials and its results. A search may be cut off at any write. */
import { z } from "zod";
import { InputError } from "../../errors.ts";
import { isOccupied, type Store, type Unlock } from "../../io/store/store.ts";
import { readJson, writeJson } from "../../io/text/text.ts";
import { type Fields, flatten } from "../../train/recipe/merge.ts";
import { draftRecipe } from "../../train/recipe/recipe.ts";
import type { Measured } from "./trial.ts";

const SEARCH_FORMAT = 1;
export const FILES = { progress: "search.json", table: "results.txt", csv: "results.csv", recipe: "recipe.json" };

const progressSchema = z.object({
  settings: z.record(z.string(), z.unknown()),
  trials: z.record(z.string(), z.object({ stepMs: z.number().positive(), peakBytes: z.number() })),
});

export interface SearchFolder {
  /** The finished trials, by their choices. Failures are not kept, so a resumed search tries them again. */
  trials: Record<string, Measured>;
  saveProgress(): Promise<void>;
  /** Without text, it removes the file that an earlier attempt may have left. */
  write(file: keyof typeof FILES, text: string | undefined): Promise<void>;
  release: Unlock;
}

/** `settings` tell this search from any other. The folder stays locked against other searches until `release`. */
export async function openSearchFolder(store: Store, path: string, settings: Fields): Promise<SearchFolder> {
  if (path === "") throw new InputError("--out is empty. Give a folder's name.");
  await readTrials(store, path, settings); // Before the lock, which would touch a folder that is not ours.
  const release = store.lock ? await store.lock(path) : async () => {};
  if (!release) throw new InputError(`Another search is using ${path}. Stop it first, or choose another folder.`);
  const trials = await readTrials(store, path, settings).catch(async (error: unknown) => {
    await release();
    throw error;
  });
  const progress = { kind: "autoconfig", format: SEARCH_FORMAT, settings, trials };
  const pathOf = (file: keyof typeof FILES): string => `${path}/${FILES[file]}`;
  return {
    trials,
    saveProgress: () => writeJson(store, pathOf("progress"), progress),
    write: (file, text) =>
      text === undefined ? store.remove(pathOf(file)) : store.write(pathOf(file), new TextEncoder().encode(text)),
    release,
  };
}

async function readTrials(store: Store, folder: string, settings: Fields): Promise<Record<string, Measured>> {
  if (!(await isOccupied(store, folder))) return {};
  const path = `${folder}/${FILES.progress}`;
  const isThere = (await store.stat(folder))?.kind === "folder" && (await store.stat(path))?.kind === "file";
  const json = (isThere ? await readJson(store, path) : undefined) as Fields | null | undefined;
  if (json?.kind !== "autoconfig") {
    throw new InputError(`${folder} exists and does not hold a search. Choose a new or empty folder.`);
  }
  if (json.format !== SEARCH_FORMAT) {
    throw new InputError(
      `${path} has format ${JSON.stringify(json.format)}, and we read ${SEARCH_FORMAT}. ` +
        "Update Shardlab, or choose another folder.",
    );
  }
  const saved = progressSchema.safeParse(json).data;
  if (!saved) throw new InputError(`${path} is damaged. Delete ${folder} to search again, or choose another folder.`);
  // Only trials take time to make again. A search without any is all predictions, which the next search replaces.
  if (Object.keys(saved.trials).length === 0) return {};
  const before = withDefaults(saved.settings);
  const shown = (value: unknown): string => String(value ?? "not set");
  const changes = Object.keys({ ...saved.settings, ...settings })
    .filter((key) => key in settings || !key.startsWith("the hardware's ")) // Older files also hold its speeds.
    .filter((key) => shown(before[key]) !== shown(settings[key]))
    .map((key) => `${key} was ${shown(before[key])} and is now ${shown(settings[key])}`);
  if (changes.length > 0) {
    throw new InputError(
      `${folder} holds a different search: ${changes.join("; ")}. Use the same settings, or choose another folder.`,
    );
  }
  return saved.trials;
}

/** A search that was stored before recipes gained some field ran with that field's default, so this fills it in. */
function withDefaults(stored: Fields): Fields {
  // A stored recipe may have both steps and epochs, which `draftRecipe` refuses together.
  const fields = Object.entries(stored).filter(([key]) => /^\w+\.\w+$/.test(key) && key !== "trainer.epochs");
  try {
    return { ...flatten(draftRecipe({}, Object.fromEntries(fields))), ...stored };
  } catch (error) {
    if (!(error instanceof InputError)) throw error;
    return stored; // No recipe of this version has these fields, and the comparison will say which ones differ.
  }
}

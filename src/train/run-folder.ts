import { InputError } from "../errors.ts";
import { isOccupied, type Store } from "../io/store.ts";
import { readJson, writeJson } from "../io/text.ts";
import { type Checkpoint, MANIFEST, openCheckpoint } from "./checkpoint.ts";
import type { Recipe, RecipeInput } from "./recipe-fields.ts";

const RECIPE = "recipe.json";
const METRICS = "metrics.jsonl";
const CHECKPOINTS = "checkpoints";

/** recipe.json, metrics.jsonl, checkpoints/step-N/ and previews/. */
export class RunFolder {
  constructor(
    private readonly store: Store,
    readonly path: string,
  ) {
    if (path === "") throw new InputError("The run folder's path is empty. Give a folder's name.");
  }

  /** The recipe of the run that is here, if one is. A resolved recipe is told from a user's own by its format. */
  async recipe(): Promise<RecipeInput | undefined> {
    const path = `${this.path}/${RECIPE}`;
    if ((await this.store.stat(this.path))?.kind !== "folder" || !(await this.store.stat(path))) return undefined;
    const recipe = (await readJson(this.store, path)) as RecipeInput | null;
    return recipe?.format === undefined ? undefined : recipe;
  }

  /** Throws unless a run may be written here. */
  async checkUsable(): Promise<void> {
    if (!(await this.recipe()) && (await isOccupied(this.store, this.path))) {
      throw new InputError(`${this.path} exists and is not a run folder. Choose a new or empty folder.`);
    }
  }

  checkpointPath(step: number): string {
    return `${this.path}/${CHECKPOINTS}/step-${step}`;
  }

  previewPath(step: number): string {
    return `${this.path}/previews/step-${step}.png`;
  }

  async newestCheckpoint(): Promise<Checkpoint | undefined> {
    const [step] = await this.finishedSteps();
    return step === undefined ? undefined : openCheckpoint(this.store, this.checkpointPath(step));
  }

  /** Records the recipe, and drops the metrics of the steps that are about to be taken again. */
  async begin(recipe: Recipe, step: number): Promise<void> {
    await writeJson(this.store, `${this.path}/${RECIPE}`, recipe);
    const path = `${this.path}/${METRICS}`;
    const text = (await this.store.stat(path)) ? new TextDecoder().decode(await this.store.read(path)) : "";
    const kept = text.split("\n").filter((line) => Number(/^\{"step":(\d+),/.exec(line)?.[1]) <= step);
    await this.store.write(path, encodeLines(kept));
  }

  appendMetrics(lines: readonly object[]): Promise<void> {
    return this.store.append(`${this.path}/${METRICS}`, encodeLines(lines.map((line) => JSON.stringify(line))));
  }

  async keepNewest(count: number): Promise<void> {
    for (const step of (await this.finishedSteps()).slice(count)) {
      // The manifest goes first, so that a folder caught half deleted counts as unfinished.
      await this.store.remove(`${this.checkpointPath(step)}/${MANIFEST}`);
      await this.store.remove(this.checkpointPath(step));
    }
  }

  /** In a browser, a new file whose writer was stopped is left empty. */
  private async hasContent(path: string): Promise<boolean> {
    const entry = await this.store.stat(path);
    return entry?.kind === "file" && entry.size > 0;
  }

  /** Newest first. */
  private async finishedSteps(): Promise<number[]> {
    const steps: number[] = [];
    for (const name of await this.store.list(`${this.path}/${CHECKPOINTS}`)) {
      const step = Number(/^step-(\d+)$/.exec(name)?.[1]);
      if (step >= 0 && (await this.hasContent(`${this.checkpointPath(step)}/${MANIFEST}`))) steps.push(step);
    }
    return steps.sort((a, b) => b - a);
  }
}

function encodeLines(lines: readonly string[]): Uint8Array {
  return new TextEncoder().encode(lines.map((line) => `${line}\n`).join(""));
}

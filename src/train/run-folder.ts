import { InputError, withContext } from "../errors.ts";
import { isOccupied, type Store, type Unlock } from "../io/store.ts";
import { readJson, writeJson } from "../io/text.ts";
import { type Checkpoint, openCheckpoint, type RunState, saveCheckpoint } from "./checkpoint.ts";
import type { Cluster } from "./cluster.ts";
import { DamagedCheckpoint, MANIFEST, readManifest } from "./manifest.ts";
import type { StepMetrics } from "./metrics.ts";
import { MetricsLog } from "./metrics-log.ts";
import type { Recipe, RecipeInput } from "./recipe-fields.ts";
import { flatten } from "./recipe-merge.ts";

const RECIPE = "recipe.json";
const CHECKPOINTS = "checkpoints";

/** recipe.json, metrics.jsonl, checkpoints/step-N/, tensorboard/ and previews/. It may be cut off at any write. */
export class RunFolder {
  private log: MetricsLog | undefined;
  private unlock: Unlock | undefined;

  constructor(
    private readonly store: Store,
    readonly path: string,
  ) {
    if (path === "") throw new InputError("The run folder's path is empty. Give a folder's name.");
  }

  /** The recipe of the run that is here, if one is. A resolved recipe is told from a user's own by its format. */
  async recipe(): Promise<RecipeInput | undefined> {
    const path = `${this.path}/${RECIPE}`;
    if ((await this.store.stat(this.path))?.kind !== "folder") return undefined;
    if (!(await this.hasContent(path))) return this.checkpointRecipe();
    const recipe = (await readJson(this.store, path).catch(async (error) => {
      return (await this.checkpointRecipe()) ?? Promise.reject(error);
    })) as RecipeInput | null;
    if (!Number.isInteger(recipe?.format) || !recipe?.model || !recipe.trainer) return undefined;
    withContext(path, () => flatten(recipe)); // Refuses a later format.
    return recipe;
  }

  /** Throws unless a run may be written here. */
  async checkUsable(): Promise<void> {
    if (!(await this.recipe()) && (await isOccupied(this.store, this.path))) {
      throw new InputError(`${this.path} exists and is not a run folder. Choose a new or empty folder.`);
    }
  }

  /** Keeps other runs out, until `release`. */
  async claim(): Promise<void> {
    await this.checkUsable();
    if (!this.store.lock) return;
    this.unlock = await this.store.lock(this.path);
    if (!this.unlock)
      throw new InputError(`Another run is using ${this.path}. Stop it first, or choose another folder.`);
  }

  async release(): Promise<void> {
    const { unlock } = this;
    this.unlock = undefined;
    await unlock?.();
  }

  checkpointPath(step: number): string {
    return `${this.path}/${CHECKPOINTS}/step-${step}`;
  }

  previewPath(step: number): string {
    return `${this.path}/previews/step-${step}.png`;
  }

  /** The newest that is whole, with a warning for each that is passed over. See `openCheckpoint` for `resumes`. */
  async newestCheckpoint(resumes = false): Promise<{ checkpoint?: Checkpoint; warnings: string[] }> {
    const faults: string[] = [];
    let isAnyDamaged = false;
    for (const { step, isFinished } of await this.checkpoints()) {
      const folder = this.checkpointPath(step);
      try {
        if (!isFinished) throw new DamagedCheckpoint(`${folder} was never finished.`);
        const checkpoint = await openCheckpoint(this.store, folder, resumes);
        return {
          checkpoint,
          warnings: faults.map((fault) => `${fault} The checkpoint of step ${step} is used instead.`),
        };
      } catch (error) {
        if (!(error instanceof DamagedCheckpoint)) throw error;
        faults.push(error.message);
        isAnyDamaged ||= isFinished;
      }
    }
    if (!isAnyDamaged) return { warnings: [] };
    throw new InputError(
      `${faults.join(" ")} No whole checkpoint is left. Restore one, or delete ${this.path}/${CHECKPOINTS} to start again.`,
    );
  }

  /** The step of the checkpoint with the lowest validation loss, if any was validated. */
  async bestStep(): Promise<number | undefined> {
    return (await this.byValidationLoss())[0];
  }

  /** Records the recipe, and clears away what is left of the steps that are about to be taken again. */
  async begin(recipe: Recipe, lastStep: number): Promise<void> {
    await writeJson(this.store, `${this.path}/${RECIPE}`, recipe);
    for (const { step, isFinished } of await this.checkpoints()) {
      if (step > lastStep || !isFinished) await this.removeCheckpoint(step);
    }
    this.log = new MetricsLog(this.store, this.path, lastStep, recipe.trainer.tensorboard);
    await this.log.write();
  }

  /** They are written by `writeMetrics`, or before the next checkpoint. */
  addMetrics(lines: readonly StepMetrics[]): void {
    this.log?.add(lines);
  }

  async writeMetrics(): Promise<void> {
    await this.log?.write();
  }

  /** Older checkpoints go only once the new one is whole. */
  async save(cluster: Cluster, run: RunState): Promise<void> {
    await this.writeMetrics(); // A checkpoint must not get ahead of its steps' metrics.
    await saveCheckpoint(this.store, this.checkpointPath(run.step), cluster, run);
    const { keep, keepBy } = run.recipe.trainer;
    const steps = (await this.checkpoints()).filter(({ isFinished }) => isFinished).map(({ step }) => step);
    const ranked = keepBy === "best" ? new Set([...(await this.byValidationLoss()), ...steps]) : steps;
    for (const step of [...ranked].slice(keep)) if (step !== run.step) await this.removeCheckpoint(step);
  }

  /** For a run whose recipe.json is lost or damaged. */
  private async checkpointRecipe(): Promise<RecipeInput | undefined> {
    if (!(await this.store.stat(`${this.path}/metrics.jsonl`))) return undefined;
    return (await this.newestCheckpoint().catch(() => undefined))?.checkpoint?.recipe;
  }

  /** The manifest goes first, so that a folder caught half deleted counts as unfinished. */
  private async removeCheckpoint(step: number): Promise<void> {
    await this.store.remove(`${this.checkpointPath(step)}/${MANIFEST}`);
    await this.store.remove(this.checkpointPath(step));
  }

  private async byValidationLoss(): Promise<number[]> {
    const losses = new Map<number, number>();
    for (const { step } of await this.checkpoints()) {
      const manifest = await readManifest(this.store, this.checkpointPath(step)).catch((error) => {
        if (!(error instanceof DamagedCheckpoint)) throw error;
      });
      if (manifest?.valLoss !== undefined) losses.set(step, manifest.valLoss);
    }
    return [...losses].sort((a, b) => a[1] - b[1]).map(([step]) => step);
  }

  /** In a browser, a new file whose writer was stopped is left empty. */
  private async hasContent(path: string): Promise<boolean> {
    const entry = await this.store.stat(path);
    return entry?.kind === "file" && entry.size > 0;
  }

  /** Newest first. */
  private async checkpoints(): Promise<{ step: number; isFinished: boolean }[]> {
    const found: { step: number; isFinished: boolean }[] = [];
    for (const name of await this.store.list(`${this.path}/${CHECKPOINTS}`)) {
      const step = Number(/^step-([1-9]\d*)$/.exec(name)?.[1]);
      if (step > 0) found.push({ step, isFinished: await this.hasContent(`${this.checkpointPath(step)}/${MANIFEST}`) });
    }
    return found.sort((a, b) => b.step - a.step);
  }
}

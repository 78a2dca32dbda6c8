import { InputError, withContext } from "../../errors.ts";
import { snapshotOf } from "../../io/store/snapshot.ts";
import { hasContent, isOccupied, type Store, type Unlock } from "../../io/store/store.ts";
import { readJson, writeJson } from "../../io/text/text.ts";
import type { Cluster } from "../cluster/cluster.ts";
import type { StepMetrics } from "../metrics/metrics.ts";
import { METRICS, MetricsLog } from "../metrics/metrics-log.ts";
import type { Recipe, RecipeInput } from "../recipe/fields.ts";
import { flatten } from "../recipe/merge.ts";
import { type Checkpoint, openCheckpoint, type RunState, saveCheckpoint, UNFINISHED } from "./checkpoint.ts";
import { DamagedCheckpoint, MANIFEST, readManifest, unlessDamaged } from "./manifest.ts";
import { type Listed, PASSED_OVER, Retention } from "./retention.ts";

export const RECIPE = "recipe.json";

/** A path in a checkpoint's run folder. It does not lead through the checkpoint's own folder, which may be deleted. */
export function inRunOf(checkpoint: string, name: string): string {
  const run = /^(.*?)checkpoints[\\/]+step-\d+[\\/]*$/.exec(checkpoint)?.[1];
  return `${run ?? `${checkpoint}/../../`}${name}`;
}

/**
 * The folder of one run, which holds recipe.json, metrics.jsonl, checkpoints/step-N/, tensorboard/ and previews/. A run
 * may be killed at any write, so the writes are ordered to leave a folder that it can always resume from.
 */
export class RunFolder {
  private readonly checkpoints: Retention;
  private log: MetricsLog | undefined;
  private unlock: Unlock | undefined;

  constructor(
    private readonly store: Store,
    readonly path: string,
  ) {
    if (path === "") throw new InputError("The run folder's path is empty. Give a folder's name.");
    this.checkpoints = new Retention(store, `${path}/checkpoints`);
  }

  /** The recipe of the run that is here, if one is. A resolved recipe is told from a user's own by its format. */
  async recipe(): Promise<RecipeInput | undefined> {
    const path = `${this.path}/${RECIPE}`;
    if ((await this.store.stat(this.path))?.kind !== "folder") return undefined;
    if (!(await hasContent(this.store, path))) return this.checkpointRecipe();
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

  /** Whether metrics are all that the run here was meant to leave, so that starting again would lose its whole result. */
  async holdsOnlyMetrics(): Promise<boolean> {
    const savesNothing = (await this.recipe())?.trainer?.checkpoints === false;
    return savesNothing && (await hasContent(this.store, `${this.path}/${METRICS}`));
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
    return this.checkpoints.pathOf(step);
  }

  previewPath(step: number): string {
    return `${this.path}/previews/step-${step}.png`;
  }

  /**
   * The newest whole checkpoint, with a warning for each later one. See `openCheckpoint` for `resumes`.
   * Anyone but the run that resumes gets a snapshot, since the run may be alive and about to delete the checkpoint.
   */
  async newestCheckpoint(resumes = false): Promise<{ checkpoint?: Checkpoint; warnings: string[] }> {
    const listed = await this.checkpoints.list();
    const faults: string[] = [];
    for (const { step, state, isPassedOver } of listed) {
      const folder = this.checkpointPath(step);
      if (state === "unfinished") {
        if (resumes) faults.push(`${folder} was never finished.`);
        continue;
      }
      // Its weights may be intact, but they are no longer the run's: that went on from an earlier checkpoint.
      if (isPassedOver && !resumes) {
        faults.push(`${folder} was passed over when the run was resumed.`);
        continue;
      }
      try {
        const store = resumes ? this.store : await snapshotOf(this.store, folder);
        const checkpoint = await openCheckpoint(store, folder, resumes);
        const warnings = faults.map((fault) => `${fault} The checkpoint of step ${step} is used instead.`);
        return { checkpoint, warnings };
      } catch (error) {
        const wasPruned = state === "finished" && !(await hasContent(this.store, `${folder}/${MANIFEST}`));
        if (wasPruned) return this.newestCheckpoint(resumes);
        if (!(error instanceof DamagedCheckpoint)) throw error;
        faults.push(error.message);
      }
    }
    // A live run may have finished one checkpoint and deleted the one before while we were listing them.
    if (JSON.stringify(await this.checkpoints.list()) !== JSON.stringify(listed)) return this.newestCheckpoint(resumes);
    const damaged = listed.filter(({ state }) => state !== "unfinished");
    if (damaged.length === 0) return { warnings: [] };
    throw new InputError(
      `${faults.join(" ")} No whole checkpoint is left, and nothing has been changed. ` +
        `Restore the file, or train in another folder.${this.rescueAdvice(damaged)}`,
    );
  }

  /** The step of the checkpoint with the lowest validation loss, if any was validated. */
  bestStep(): Promise<number | undefined> {
    return this.checkpoints.bestStep();
  }

  /**
   * Records the recipe, and drops the metrics of the steps that are about to be taken again. Any weights from those
   * steps stay until the run has caught up with them, with a copy of the recipe and the metrics that go with them.
   */
  async begin(recipe: Recipe, lastStep: number): Promise<void> {
    const { store } = this;
    for (const { step, state, hasWeights } of await this.checkpoints.list()) {
      const folder = this.checkpointPath(step);
      if (state === "finished") await store.remove(`${folder}/${UNFINISHED}`);
      if (step === lastStep) await store.remove(`${folder}/${PASSED_OVER}`); // Its lost file has been put back.
      if (state === "unfinished" && !hasWeights) await store.remove(folder);
      else if (step > lastStep) await this.passOver(step);
    }
    await writeJson(store, `${this.path}/${RECIPE}`, recipe);
    this.log = new MetricsLog(store, this.path, lastStep, recipe.trainer.tensorboard);
    await this.log.write();
  }

  /** The lines are written by `writeMetrics`, or before the next checkpoint. */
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
    await this.checkpoints.prune(run.step, run.recipe.trainer);
  }

  /** A run whose recipe.json is lost or damaged still has its recipe in each checkpoint's manifest. */
  private async checkpointRecipe(): Promise<RecipeInput | undefined> {
    if (!(await this.store.stat(`${this.path}/${METRICS}`))) return undefined;
    for (const { step } of await this.checkpoints.list()) {
      const manifest = await readManifest(this.store, this.checkpointPath(step)).catch(unlessDamaged);
      if (manifest) return manifest.recipe as RecipeInput;
    }
    return undefined;
  }

  private rescueAdvice(damaged: readonly Listed[]): string {
    const step = damaged.find(({ hasWeights }) => hasWeights)?.step;
    return step
      ? ` To use the weights, if they are intact, give ${this.checkpointPath(step)} to generate, export or model.from.`
      : "";
  }

  /**
   * Sets aside a checkpoint from beyond the step that the run resumes at, with the recipe and metrics that led to it.
   */
  private async passOver(step: number): Promise<void> {
    const [{ store }, folder] = [this, this.checkpointPath(step)];
    // Taking a folder clears away any file that a killed writer left half written.
    await (await store.lock?.(folder))?.();
    for (const name of [RECIPE, METRICS]) {
      const [original, copy] = [`${this.path}/${name}`, `${folder}/${name}`];
      if ((await hasContent(store, original)) && !(await hasContent(store, copy))) {
        await store.write(copy, await store.read(original));
      }
    }
    await store.write(`${folder}/${PASSED_OVER}`, new Uint8Array());
  }
}

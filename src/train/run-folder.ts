import { InputError, withContext } from "../errors.ts";
import { snapshotOf } from "../io/snapshot.ts";
import { hasContent, isOccupied, type Store, type Unlock } from "../io/store.ts";
import { chunksOf } from "../io/streams.ts";
import { readJson, writeJson } from "../io/text.ts";
import {
  type Checkpoint,
  holdsWeights,
  OPTIMIZER,
  openCheckpoint,
  type RunState,
  saveCheckpoint,
  UNFINISHED,
} from "./checkpoint.ts";
import type { Cluster } from "./cluster.ts";
import { DamagedCheckpoint, MANIFEST, readManifest, unlessDamaged } from "./manifest.ts";
import type { StepMetrics } from "./metrics.ts";
import { METRICS, MetricsLog } from "./metrics-log.ts";
import type { Recipe, RecipeInput } from "./recipe-fields.ts";
import { flatten } from "./recipe-merge.ts";

export const RECIPE = "recipe.json";
const CHECKPOINTS = "checkpoints";
/** See `keepBase`. */
export const BASE = "base";

/** A path in a checkpoint's run folder. It does not lead through the checkpoint's own folder, which may be deleted. */
export function inRunOf(checkpoint: string, name: string): string {
  const run = /^(.*?)checkpoints[\\/]+step-\d+[\\/]*$/.exec(checkpoint)?.[1];
  return `${run ?? `${checkpoint}/../../`}${name}`;
}

/** What a look at a checkpoint's folder tells, without reading its files. */
interface Listed {
  step: number;
  /** It has a manifest; or its save is under way or was cut off; or it was once finished and has lost its manifest. */
  state: "finished" | "unfinished" | "orphaned";
  hasWeights: boolean;
}

/**
 * recipe.json, metrics.jsonl, checkpoints/step-N/, tensorboard/ and previews/. It may be cut off at any write.
 * Weights are deleted in one place, `prune`, and only once a later checkpoint is whole.
 */
export class RunFolder {
  /** The steps of the checkpoints that were found wanting when the run began, until they are saved again. */
  private readonly passedOver = new Set<number>();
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

  /**
   * The newest that is whole, with a warning for each that is passed over. See `openCheckpoint` for `resumes`.
   * Anyone but the run that resumes gets a snapshot, since the run may be alive and about to delete the checkpoint.
   */
  async newestCheckpoint(resumes = false): Promise<{ checkpoint?: Checkpoint; warnings: string[] }> {
    const listed = await this.checkpoints();
    const faults: string[] = [];
    for (const { step, state } of listed) {
      const folder = this.checkpointPath(step);
      if (state === "unfinished") {
        if (resumes) faults.push(`${folder} was never finished.`);
        continue;
      }
      try {
        const store = resumes ? this.store : await snapshotOf(this.store, folder);
        const checkpoint = await openCheckpoint(store, folder, resumes);
        return {
          checkpoint,
          warnings: faults.map((fault) => `${fault} The checkpoint of step ${step} is used instead.`),
        };
      } catch (error) {
        const wasPruned = state === "finished" && !(await hasContent(this.store, `${folder}/${MANIFEST}`));
        if (wasPruned) return this.newestCheckpoint(resumes);
        if (!(error instanceof DamagedCheckpoint)) throw error;
        faults.push(error.message);
      }
    }
    // A live run may have finished one checkpoint and deleted the one before while we were listing them.
    if (JSON.stringify(await this.checkpoints()) !== JSON.stringify(listed)) return this.newestCheckpoint(resumes);
    const damaged = listed.filter(({ state }) => state !== "unfinished");
    // A run may start again over what an older release's first save left behind. See `checkRestart`.
    const mayBeCutOff = async ({ step, state }: Listed): Promise<boolean> =>
      resumes && state === "orphaned" && !(await hasContent(this.store, `${this.checkpointPath(step)}/${OPTIMIZER}`));
    if ((await Promise.all(damaged.map(mayBeCutOff))).every(Boolean)) return { warnings: [] };
    throw new InputError(
      `${faults.join(" ")} No whole checkpoint is left, and nothing has been changed. ` +
        `Restore the file, or train in another folder.${this.rescueAdvice(damaged)}`,
    );
  }

  /**
   * For a run with no checkpoint. Weights with no manifest, no optimizer's file and no mark may be from a first save that
   * was cut off, or all that is left of a finished run. Only the recipe that made them, and will again, may replace them.
   */
  async checkRestart(recipe: Recipe): Promise<void> {
    const orphans = (await this.checkpoints()).filter(({ state }) => state === "orphaned");
    if (orphans.length === 0) return;
    const [now, before] = [flatten(recipe), flatten((await this.recipe()) ?? {})];
    if (Object.keys(before).every((key) => String(now[key]) === String(before[key]))) return;
    throw new InputError(
      `${this.path} has no checkpoint to resume, but holds weights that other settings made. ` +
        `Train in another folder.${this.rescueAdvice(orphans)}`,
    );
  }

  /** The step of the checkpoint with the lowest validation loss, if any was validated. */
  async bestStep(): Promise<number | undefined> {
    return byValidationLoss(await this.usableCheckpoints())[0];
  }

  /**
   * Records the recipe, and drops the metrics of the steps that are about to be taken again. Any weights from those
   * steps stay until the run has caught up with them, with a copy of the recipe and the metrics that go with them.
   */
  async begin(recipe: Recipe, lastStep: number): Promise<void> {
    const { store } = this;
    for (const { step, state, hasWeights } of await this.checkpoints()) {
      const folder = this.checkpointPath(step);
      if (state === "finished") await store.remove(`${folder}/${UNFINISHED}`);
      if (state === "unfinished" && !hasWeights) await store.remove(folder);
      else if (step > lastStep) await this.passOver(step);
    }
    await writeJson(store, `${this.path}/${RECIPE}`, recipe);
    this.log = new MetricsLog(store, this.path, lastStep, recipe.trainer.tensorboard);
    await this.log.write();
  }

  /**
   * An adapter is of no use without its base. If that is a checkpoint of a run with steps still to take, that run will
   * delete it, so this one keeps a copy. `from` is where to read the base.
   */
  async keepBase(from: Store, folder: string): Promise<void> {
    const manifest = await readManifest(from, folder).catch(unlessDamaged);
    if (!manifest || manifest.step === flatten(manifest.recipe)["trainer.steps"]) return;
    for (const name of [...Object.keys(manifest.files).filter((file) => file !== OPTIMIZER), MANIFEST]) {
      const entry = await from.stat(`${folder}/${name}`);
      if (entry?.kind !== "file") continue;
      await this.store.write(`${this.path}/${BASE}/${name}`, chunksOf(from, `${folder}/${name}`, entry.size));
    }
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
    this.passedOver.delete(run.step);
    await this.prune(run);
  }

  /** For a run whose recipe.json is lost or damaged. */
  private async checkpointRecipe(): Promise<RecipeInput | undefined> {
    if (!(await this.store.stat(`${this.path}/${METRICS}`))) return undefined;
    for (const { step } of await this.checkpoints()) {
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

  private async passOver(step: number): Promise<void> {
    const [{ store }, folder] = [this, this.checkpointPath(step)];
    this.passedOver.add(step);
    // Taking a folder clears away any file that a killed writer left half written.
    await (await store.lock?.(folder))?.();
    for (const name of [RECIPE, METRICS]) {
      const [original, copy] = [`${this.path}/${name}`, `${folder}/${name}`];
      if ((await hasContent(store, original)) && !(await hasContent(store, copy))) {
        await store.write(copy, await store.read(original));
      }
    }
  }

  /** Call it only when the checkpoint of step `newest` is whole. Damaged ones never take the place of usable ones. */
  private async prune({ step: newest, recipe }: RunState): Promise<void> {
    const { keep, keepBy } = recipe.trainer;
    const usable = (await this.usableCheckpoints()).filter(({ step }) => step <= newest);
    const steps = usable.map(({ step }) => step);
    const ranked = keepBy === "best" ? [...new Set([...byValidationLoss(usable), ...steps])] : steps;
    const kept = new Set([newest, ...ranked.slice(0, keep)]);
    for (const { step, state, hasWeights } of await this.checkpoints()) {
      // One that could not be ranked may be the best of all, and then no later one supersedes it.
      const mayBeBest = keepBy === "best" && hasWeights && state !== "unfinished" && !ranked.includes(step);
      if (step < newest && !kept.has(step) && !mayBeBest) await this.removeCheckpoint(step);
    }
  }

  /** The manifest goes first, so that a folder caught half deleted does not count as finished. */
  private async removeCheckpoint(step: number): Promise<void> {
    await this.store.remove(`${this.checkpointPath(step)}/${MANIFEST}`);
    // NFS keeps a folder while a reader has one of its files open. That must not end the run; the next save tries again.
    await this.store.remove(this.checkpointPath(step)).catch(() => undefined);
  }

  /** Those with a manifest and all of their model's files, newest first. Hashing each at every save would take too long. */
  private async usableCheckpoints(): Promise<Scored[]> {
    const usable: Scored[] = [];
    for (const { step } of await this.checkpoints()) {
      const folder = this.checkpointPath(step);
      const manifest = await readManifest(this.store, folder).catch(unlessDamaged);
      if (!manifest || this.passedOver.has(step)) continue;
      const names = Object.keys(manifest.files).filter((name) => name !== OPTIMIZER);
      const present = await Promise.all(names.map((name) => hasContent(this.store, `${folder}/${name}`)));
      if (present.every(Boolean)) usable.push({ step, valLoss: manifest.valLoss });
    }
    return usable;
  }

  /** Newest first. */
  private async checkpoints(): Promise<Listed[]> {
    const { store } = this;
    const look = async (step: number): Promise<Listed> => {
      const folder = this.checkpointPath(step);
      // The mark is removed after the manifest is written, so in this order a save that ends meanwhile shows one of them.
      const isMarked = await store.stat(`${folder}/${UNFINISHED}`);
      const hasWeights = await holdsWeights(store, folder);
      if (await hasContent(store, `${folder}/${MANIFEST}`)) return { step, state: "finished", hasWeights };
      return { step, state: hasWeights && !isMarked ? "orphaned" : "unfinished", hasWeights };
    };
    const names = await store.list(`${this.path}/${CHECKPOINTS}`);
    const steps = names.map((name) => Number(/^step-([1-9]\d*)$/.exec(name)?.[1])).filter((step) => step > 0);
    return Promise.all(steps.sort((a, b) => b - a).map(look));
  }
}

type Scored = Pick<Checkpoint, "step" | "valLoss">;

/** The steps of those that were validated, best first. */
function byValidationLoss(checkpoints: readonly Scored[]): number[] {
  return checkpoints
    .flatMap(({ step, valLoss }) => (valLoss === undefined ? [] : [{ step, valLoss }]))
    .sort((a, b) => a.valLoss - b.valLoss)
    .map(({ step }) => step);
}

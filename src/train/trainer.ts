import type { Batch, Rows } from "../data/batch.ts";
import type { Clip } from "../data/clips/clip.ts";
import type { Prompt, SampleOptions } from "../data/diffusion/draw.ts";
import { sampleOrder } from "../data/order.ts";
import { parseOptions, whole } from "../fields.ts";
import type { AdapterSummary } from "../gpu/adapter.ts";
import { TALLY_STEPS } from "../graph/tallies.ts";
import { MemoryStore } from "../io/memory-store.ts";
import type { Store } from "../io/store.ts";
import { range } from "../kernels/kernel.ts";
import { nameOf } from "../parallel/mesh.ts";
import type { RankEvent } from "../parallel/recorder.ts";
import type { Timeline } from "../parallel/timeline.ts";
import { restoreOptimizer, saveCheckpoint } from "./checkpoint.ts";
import { Cluster } from "./cluster.ts";
import { deviceFor, type HostOptions } from "./device.ts";
import { drawOn } from "./draw.ts";
import { evaluate } from "./evaluate.ts";
import { type GenerateOptions, generateText, type Inspection, inspectText } from "./generate.ts";
import { metricsOf, type StepMetrics } from "./metrics.ts";
import { rowsWithPrior, writePreview } from "./pictures.ts";
import { type PreparedRun, prepareRun } from "./prepare.ts";
import type { RankSummary } from "./rank.ts";
import type { Overrides, Recipe, RecipeInput } from "./recipe-fields.ts";
import { rehearse } from "./rehearse.ts";
import { RunFolder } from "./run-folder.ts";
import { Sampler } from "./sampler.ts";
import { learningRate } from "./schedule.ts";
import { Turns } from "./turns.ts";
import { initialWeights, scatter, sizeOf } from "./whole-tensors.ts";

/** Steps are sent to the GPU in bursts of about this long: short enough to watch, long enough to hide the wait. */
const BURST_MS = 500;
/** One bad batch is survivable. This many in a row mean that the weights themselves are lost. */
const MAX_SKIPPED_IN_A_ROW = 5;

export interface TrainerOptions extends HostOptions {
  overrides?: Overrides;
  /** Where the data, `model.from` and `out` are. The default is an empty store in memory. */
  store?: Store;
  /** The run folder. If it has a checkpoint the run resumes, and without one nothing is saved. */
  out?: string;
}

export interface RunOptions {
  /** Takes at most this many steps, and then stops as `signal` would. */
  steps?: number;
  /** Stops the run after the steps under way, with a checkpoint. */
  signal?: AbortSignal;
  /** Steps run in bursts, so the model may be a few steps further on than the one reported. */
  onStep?(metrics: StepMetrics): void | Promise<void>;
  /** Hears what each rank did in a step. Timing that takes a wait after every pass, so it slows the run. */
  onEvents?(events: RankEvent[], step: number): void;
  /** How many steps `onEvents` hears of, from the start of this call. The default is all. */
  eventSteps?: number;
}

export class Trainer {
  private completed: number;
  private savedStep: number;
  private skippedInARow = 0;
  /** A burst of steps, a save and a sample each need the device to themselves. */
  private readonly device = new Turns();
  private readonly runs = new Turns();

  private constructor(
    private readonly prepared: PreparedRun,
    private readonly rows: Rows,
    private readonly cluster: Cluster,
    private readonly sampler: Sampler,
    private readonly store: Store,
    private readonly folder: RunFolder | undefined,
  ) {
    this.completed = this.savedStep = prepared.checkpoint?.step ?? 0;
  }

  /** Checks the recipe and the data, and puts the model on the GPU. Call `close` when done. */
  static async open(base: RecipeInput, options: TrainerOptions = {}): Promise<Trainer> {
    const { overrides = {}, store = new MemoryStore(), out } = options;
    const folder = out === undefined ? undefined : new RunFolder(store, out);
    const prepared = await prepareRun(store, base, overrides, folder);
    const { recipe, source, checkpoint } = prepared;
    const device = await deviceFor(options, checkpoint);
    const cluster = await Cluster.open({ ...device, recipe, trains: true });
    const sampler = new Sampler(cluster, recipe, device);
    try {
      const weights = source?.weights ?? initialWeights(cluster.specs, recipe.trainer.seed);
      await scatter(cluster, "weights", weights);
      if (recipe.optim.ema) await scatter(cluster, "averages", source?.averages ?? weights);
      if (checkpoint) await restoreOptimizer(store, checkpoint, cluster);
      await folder?.begin(recipe, checkpoint?.step ?? 0);
      const rows = await rowsWithPrior(store, out, prepared, async (prompts, settings) =>
        drawOn(await sampler.clusterAt(0), recipe, prompts, settings),
      );
      return new Trainer(prepared, rows, cluster, sampler, store, folder);
    } catch (error) {
      await Promise.all([cluster.close(), sampler.close()]);
      throw error;
    }
  }

  get recipe(): Recipe {
    return this.prepared.recipe;
  }

  /** What the user should hear about the recipe and the data, though the run can go on. */
  get warnings(): readonly string[] {
    return this.prepared.warnings;
  }

  /** How many steps are done. */
  get step(): number {
    return this.completed;
  }

  get adapter(): AdapterSummary {
    return this.cluster.summaries[0].adapter;
  }

  get parameters(): number {
    return this.cluster.specs.reduce((sum, spec) => sum + sizeOf(spec), 0);
  }

  /** Each rank's name and its GPU memory in bytes: lasting state, saved activations, and scratch. */
  get ranks(): { name: string; memory: RankSummary["memory"] }[] {
    return this.cluster.summaries.map(({ memory }, rank) => ({ name: nameOf(this.recipe.parallel, rank), memory }));
  }

  /** Trains up to `trainer.steps`. After a stop it can be called again. */
  run(options: RunOptions = {}): Promise<void> {
    return this.runs.during(() => this.loop(options));
  }

  /** The text that the model, as it is now, adds to the prompt. During a run, it waits for the steps under way. */
  generate(prompt: string, options: GenerateOptions = {}): Promise<string> {
    return this.withModel((cluster) => generateText(cluster, this.recipe, prompt, options));
  }

  /** How the model, as it is now, routes and attends as it reads a text. It waits like `generate`. */
  inspect(text: string): Promise<Inspection> {
    return this.withModel((cluster) => inspectText(cluster, this.recipe, text));
  }

  /** A diffusion model's clip for each prompt. It waits like `generate`. */
  sample(prompts: readonly Prompt[], options: SampleOptions = {}): Promise<Clip[]> {
    return this.withModel((cluster) => drawOn(cluster, this.recipe, prompts, options));
  }

  /** The next step's gradient as it would run with a device for each rank. It leaves the run as it was. */
  replayTimeline(): Promise<Timeline> {
    return this.device.during(async () => rehearse(this.cluster, await this.batchAt(this.completed + 1)));
  }

  /** Writes a checkpoint of the last step, if there is a run folder and it has none. It waits like `generate`. */
  save(): Promise<void> {
    return this.device.during(async () => {
      const { folder, store, cluster, recipe, completed: step } = this;
      if (!folder || this.savedStep === step) return;
      await saveCheckpoint(store, folder.checkpointPath(step), cluster, {
        step,
        data: this.prepared.data.fingerprint,
        recipe,
      });
      this.savedStep = step;
      await folder.keepNewest(recipe.trainer.keep);
    });
  }

  /** Frees the devices and ends the workers. */
  async close(): Promise<void> {
    await this.device.during(() => Promise.all([this.cluster.close(), this.sampler.close()]));
  }

  private withModel<T>(use: (cluster: Cluster) => Promise<T>): Promise<T> {
    return this.device.during(async () => use(await this.sampler.clusterAt(this.completed)));
  }

  private async loop(options: RunOptions): Promise<void> {
    const { signal, onStep, onEvents, eventSteps = Number.POSITIVE_INFINITY } = options;
    const lastRecorded = onEvents ? this.completed + eventSteps : 0;
    const { steps, evalEvery, previewEvery, checkpointEvery } = this.recipe.trainer;
    const stepsUntil = (every: number): number => (every > 0 ? every - (this.completed % every) : steps);
    const isDue = (every: number): boolean => this.completed === steps || (every > 0 && this.completed % every === 0);
    const { steps: asked } = parseOptions({ steps: whole(0).default(steps) }, { steps: options.steps });
    const end = Math.min(steps, this.completed + asked);
    let burst = 1;
    while (this.completed < end && !signal?.aborted) {
      const count = Math.min(
        burst,
        end - this.completed,
        ...[evalEvery, previewEvery, checkpointEvery].map(stepsUntil),
      );
      const taken = await this.device.during(async () => {
        const results = await this.takeSteps(count, lastRecorded);
        if (isDue(evalEvery)) results[count - 1].metrics.valLoss = await this.validate();
        // Within the turn, so that no checkpoint can get ahead of its steps' metrics.
        await this.folder?.appendMetrics(results.map(({ metrics }) => metrics));
        return results;
      });
      const lines = taken.map(({ metrics }) => metrics);
      burst = Math.max(1, Math.min(TALLY_STEPS, Math.floor(BURST_MS / lines[0].stepMs)));
      for (const { metrics, events } of taken) {
        if (metrics.step <= lastRecorded) onEvents?.(events, metrics.step);
        await onStep?.(metrics);
      }
      this.checkProgress(lines);
      // While steps are being skipped the weights are in doubt, and saving them would push out good checkpoints.
      if (isDue(checkpointEvery) && this.skippedInARow === 0) await this.save();
      if (isDue(previewEvery) && this.folder) {
        await writePreview(this.store, this.folder.previewPath(this.completed), this.prepared, this.sample.bind(this));
      }
    }
    await this.save();
  }

  private async validate(): Promise<number | undefined> {
    const { cluster, recipe, prepared } = this;
    return (await evaluate(cluster, recipe, prepared.data.validation, recipe.trainer.evalBatches))?.loss;
  }

  private batchAt(step: number): Promise<Batch> {
    const { data, trainer } = this.recipe;
    const order = { size: this.rows.size, seed: trainer.seed, shuffle: data.shuffle };
    return this.rows.batch(sampleOrder(order, (step - 1) * data.globalBatch, data.globalBatch));
  }

  private async takeSteps(
    count: number,
    lastRecorded: number,
  ): Promise<{ metrics: StepMetrics; events: RankEvent[] }[]> {
    const { recipe, cluster } = this;
    const started = performance.now();
    const steps = await Promise.all(
      range(count).map(async (offset) => {
        const step = this.completed + offset + 1;
        return {
          step,
          batch: await this.batchAt(step),
          lr: learningRate(recipe, step),
          isRecorded: step <= lastRecorded,
        };
      }),
    );
    const results = await cluster.steps((rank) => rank.train(steps));
    const stepMs = (performance.now() - started) / count;
    this.completed += count;
    return results.map((result, index) => ({
      metrics: metricsOf(recipe, cluster.summaries, { ...steps[index], stepMs }, result),
      events: result.recordings.flatMap(({ events }) => events),
    }));
  }

  private checkProgress(lines: readonly StepMetrics[]): void {
    const { steps } = this.recipe.trainer;
    for (const { step, skipped } of lines) {
      this.skippedInARow = skipped ? this.skippedInARow + 1 : 0;
      // A run must not end as a success in the middle of a streak.
      if (this.skippedInARow >= (step === steps ? Math.min(2, steps) : MAX_SKIPPED_IN_A_ROW)) {
        throw new Error(
          `The gradient was not finite for ${this.skippedInARow} steps in a row, up to step ${step}, so the run has ` +
            "stopped. Those steps changed nothing. Start a new run with a lower optim.lr, from sound weights.",
        );
      }
    }
  }
}

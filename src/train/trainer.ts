/**
 * The training loop. The `Trainer` runs on the host, and does all that happens between steps: validation, checkpoints,
 * previews and metrics. The step itself is in step.ts, and the way there is:
 *
 *   Trainer.run       takes a burst of steps, and then does whatever is due       this file
 *   Stepper.take      makes each step's batch and learning rate                   stepper.ts
 *   Cluster.steps     sends them to every rank, which is usually a worker         cluster/cluster.ts
 *   Rank.train        takes each step, and reads the metrics back at the end      cluster/rank.ts
 *   trainStep         forward, backward, reduce the gradients, update             step.ts
 *
 * Steps go in bursts because reading anything back from the GPU makes the host wait, and the GPU then idles until more
 * work arrives. Before any of this, prepare.ts checks the recipe and opens the data.
 */

import type { SampleArrays } from "../data/samples.ts";
import { InputError } from "../errors.ts";
import { parseOptions, whole } from "../fields.ts";
import type { AdapterSummary } from "../gpu/adapter.ts";
import { STEPS_PER_READBACK } from "../graph/metric-accumulator.ts";
import { withHub } from "../io/hub/hub-store.ts";
import { MemoryStore } from "../io/store/memory-store.ts";
import type { Store } from "../io/store/store.ts";
import { nameOf } from "../parallel/mesh.ts";
import { type Link, linkOf, type Timeline } from "../parallel/timeline.ts";
import type { RankEvent } from "../parallel/transport/recorder.ts";
import type { Clip, Predict, Prompt, SampleOptions, TextPrompt } from "../tasks/task.ts";
import { sum } from "../util/math.ts";
import { restoreOptimizer } from "./checkpoint/checkpoint.ts";
import { readManifest, writeManifest } from "./checkpoint/manifest.ts";
import { RunFolder } from "./checkpoint/run-folder.ts";
import { checkSource, initialWeights, scatter, sizeOf } from "./checkpoint/whole-tensors.ts";
import { Cluster } from "./cluster/cluster.ts";
import { deviceFor, type HostOptions } from "./cluster/device.ts";
import { Turns } from "./cluster/turns.ts";
import { type Evaluation, evaluate } from "./evaluate.ts";
import { type ChatOptions, type Conversation, startConversation } from "./inference/conversation.ts";
import { drawOn, predictOn } from "./inference/draw.ts";
import { type GenerateOptions, generateText, type TextModel } from "./inference/generate.ts";
import { type Inspection, inspectText } from "./inference/inspect.ts";
import { predictOutputs, tokenize } from "./inference/predict.ts";
import type { Predictions } from "./inference/predictor.ts";
import type { TextOrChat } from "./inference/prompt.ts";
import { Sampler } from "./inference/sampler.ts";
import { keepBase } from "./lora/kept-base.ts";
import type { StepMetrics } from "./metrics/metrics.ts";
import { addFigures, type Monitor, type MonitoredRun, monitorsOf } from "./metrics/monitors.ts";
import { rehearse } from "./metrics/rehearse.ts";
import { type PreparedRun, prepareRun } from "./prepare.ts";
import type { Overrides, Recipe, RecipeInput } from "./recipe/fields.ts";
import { Stepper, type TakenStep } from "./stepper.ts";
import type { TuningProgress } from "./tuning/first-use.ts";

/** A burst of steps lasts about this long: short enough to watch, and long enough to hide the wait for its metrics. */
const BURST_MS = 500;
/**
 * A step whose gradient is not finite is skipped. One bad batch does no harm, but this many mean that the weights are
 * lost.
 */
const MAX_SKIPPED_IN_A_ROW = 5;

export interface TrainerOptions extends HostOptions {
  overrides?: Overrides;
  /** Where the data, `model.from` and `out` are. The default is an empty store in memory. */
  store?: Store;
  /** The run folder. If it has a checkpoint the run resumes, and without one nothing is saved. */
  out?: string;
  /** These run after the built-in monitors that `trainer.monitors` names. */
  monitors?: readonly Monitor[];
  /** Is called a few times a second while the kernels are being tuned, if `trainer.tune` calls for that. */
  onTuning?(progress: TuningProgress): void;
}

export interface RunOptions {
  /** Takes at most this many steps, and then stops as `signal` would. */
  steps?: number;
  /** Stops the run after the steps under way, with a checkpoint. */
  signal?: AbortSignal;
  /** Steps run in bursts, so the model may be a few steps further on than the one reported. */
  onStep?(metrics: StepMetrics): void | Promise<void>;
  /** Receives what each rank did in a step. Timing that needs a wait after every pass, so it slows the run. */
  onEvents?(events: RankEvent[], step: number): void;
  /** How many steps go to `onEvents`, from the start of this call. The default is all. */
  eventSteps?: number;
}

export class Trainer {
  private completed: number;
  private savedStep: number;
  private skippedInARow = 0;
  private rehearsal: { step: number; replay(link: Link): Timeline } | undefined;
  /** The validation loss after the last step, if that step was validated. */
  private valLoss: number | undefined;
  /** A lock, since a burst of steps, a save and a sample each need the device to themselves. */
  private readonly device = new Turns();
  /** A lock that makes a second call of `run` wait for the first. */
  private readonly runs = new Turns();

  private constructor(
    private readonly prepared: PreparedRun,
    private readonly stepper: Stepper,
    private readonly monitors: readonly Monitor[],
    private readonly cluster: Cluster,
    private readonly sampler: Sampler,
    private readonly store: Store,
    private readonly folder: RunFolder | undefined,
  ) {
    this.completed = this.savedStep = prepared.checkpoint?.step ?? 0;
    this.valLoss = prepared.checkpoint?.valLoss;
  }

  /** Checks the recipe and the data, and puts the model on the GPU. Call `close` when done. */
  static async open(base: RecipeInput, options: TrainerOptions = {}): Promise<Trainer> {
    const store = withHub(options.store ?? new MemoryStore(), options);
    const folder = options.out === undefined ? undefined : new RunFolder(store, options.out);
    await folder?.claim();
    try {
      const prepared = await prepareRun(store, base, options.overrides ?? {}, folder, options);
      return await Trainer.start(prepared, store, folder, options);
    } catch (error) {
      await folder?.release();
      throw error;
    }
  }

  /** Starts the ranks, and gives each its shard of the weights, the EMA and any saved optimizer state. */
  private static async start(
    prepared: PreparedRun,
    store: Store,
    folder: RunFolder | undefined,
    options: TrainerOptions,
  ): Promise<Trainer> {
    const { recipe, data, source, checkpoint } = prepared;
    const device = await deviceFor(options, checkpoint, {
      recipe,
      stepsLeft: recipe.trainer.steps - (checkpoint?.step ?? 0),
      onProgress: options.onTuning,
      onWarning: (text) => prepared.warnings.push(text),
    });
    const cluster = await Cluster.open({ ...device, recipe, trains: true });
    const sampler = new Sampler(cluster, recipe, device);
    try {
      const weights = source?.weights ?? initialWeights(cluster.specs, recipe.trainer.seed);
      checkSource(cluster.specs, weights);
      await scatter(cluster, "weights", weights);
      if (recipe.optim.ema) await scatter(cluster, "ema", source?.ema ?? weights);
      if (checkpoint) await restoreOptimizer(store, checkpoint, cluster);
      await folder?.begin(recipe, checkpoint?.step ?? 0);
      if (folder) await keepBase(store, folder.path, source?.openedBase);
      // If an adapter's base model has moved, the checkpoint records its new path.
      if (checkpoint && source?.base?.path !== checkpoint.base?.path) {
        const manifest = await readManifest(store, checkpoint.folder);
        await writeManifest(store, checkpoint.folder, { ...manifest, base: source?.base });
      }
      // The sampler may have to copy the model, so it is asked only if the task's hook does run the model.
      const predict: Predict = async (batch, shape) => predictOn(await sampler.clusterAt(0))(batch, shape);
      const rows = await data.onStart?.({ store, folder: folder?.path, isResumed: checkpoint !== undefined, predict });
      const monitors = [...monitorsOf(recipe), ...(options.monitors ?? [])];
      const stepper = new Stepper(recipe, rows ?? data.train, cluster, monitors);
      return new Trainer(prepared, stepper, monitors, cluster, sampler, store, folder);
    } catch (error) {
      await Promise.all([cluster.close(), sampler.close()]);
      throw error;
    }
  }

  get recipe(): Recipe {
    return this.prepared.recipe;
  }

  /** What the user should hear about the recipe, the data and the kernels, though the run can go on. */
  get warnings(): readonly string[] {
    return this.prepared.warnings;
  }

  /** Facts about the data, such as its size and how well it packs. */
  get notes(): readonly string[] {
    return this.prepared.data.notes ?? [];
  }

  /** A few prompts from the held-out data, each with the `raw` to give to `generate`. */
  get prompts(): readonly TextPrompt[] {
    return this.prepared.data.prompts ?? [];
  }

  /** How many steps are done. */
  get step(): number {
    return this.completed;
  }

  get adapter(): AdapterSummary {
    return this.cluster.summaries[0].adapter;
  }

  get parameters(): number {
    return sum(this.cluster.specs.map(sizeOf));
  }

  get trainableParameters(): number {
    return sum(this.cluster.trained.map(sizeOf));
  }

  /** Whether the last step's validation loss is down to `trainer.targetLoss`, which ends the run. */
  get reachedTarget(): boolean {
    return (this.valLoss ?? Number.POSITIVE_INFINITY) <= (this.recipe.trainer.targetLoss ?? -1);
  }

  /** Each rank's name and its GPU memory. */
  get ranks(): MonitoredRun["ranks"] {
    return this.cluster.summaries.map(({ memory }, rank) => ({ name: nameOf(this.recipe.parallel, rank), memory }));
  }

  /** Trains up to `trainer.steps`. After a stop it can be called again. */
  run(options: RunOptions = {}): Promise<void> {
    // Without its workers this trainer can write no more, so the folder is free for a resume.
    const releaseIfLost = async (): Promise<void> => (this.cluster.isClosed ? this.folder?.release() : undefined);
    return this.runs.during(() => this.loop(options).finally(releaseIfLost));
  }

  /** The validation loss of the model as it is now. During a run, it waits for the steps under way. */
  evaluate(): Promise<Evaluation | undefined> {
    return this.device.during(() => this.validate());
  }

  /** Roughly how many milliseconds the steps that are left will take. */
  forecast(): Promise<number> {
    const { completed, recipe } = this;
    return this.device.during(
      async () => (recipe.trainer.steps - completed) * (await this.stepper.guessStepMs(completed + 1)),
    );
  }

  /** The text that the model, as it is now, adds to the prompt. During a run, it waits for the steps under way. */
  async generate(prompt: TextOrChat, options: GenerateOptions = {}): Promise<string> {
    this.checkHoldsBase(options);
    return await this.withModel((cluster) => generateText(cluster, this.textModel, prompt, options));
  }

  /** Starts a conversation. Each answer is from the model as it is by then, and waits like `generate`. */
  async chat(options: ChatOptions = {}): Promise<Conversation> {
    this.checkHoldsBase(options);
    return await startConversation(this.textModel, options, async () => ({
      withModel: (use) => this.withModel((cluster) => use(cluster, this.completed)),
    }));
  }

  /** The model's outputs for these inputs, such as its logits or its hidden states. It waits like `generate`. */
  predict(inputs: SampleArrays, outputs?: readonly string[]): Promise<Predictions> {
    return this.withModel((cluster) => predictOutputs(cluster, this.recipe, inputs, outputs));
  }

  /** The token ids of a text, or of a chat under its template. */
  tokenize(text: TextOrChat): number[] {
    return tokenize(this.prepared.data.tokenizer, text);
  }

  /** How the model, as it is now, routes and attends as it reads a text. It waits like `generate`. */
  inspect(text: string): Promise<Inspection> {
    return this.withModel((cluster) => inspectText(cluster, this.textModel, text));
  }

  /** Draws an image or a clip for each prompt, if the model is one that draws. It waits like `generate`. */
  async sample(prompts: readonly Prompt[], options: SampleOptions = {}): Promise<Clip[]> {
    this.checkHoldsBase(options);
    const baseRecipe = this.prepared.source?.openedBase?.recipe;
    return await this.withModel((cluster) => drawOn(cluster, this.recipe, prompts, options, baseRecipe));
  }

  /**
   * Times the next step's passes with one rank on the GPU at a time, and lays them out as they would run if each rank
   * had a device of its own. It leaves the run as it was.
   */
  replayTimeline(link: Partial<Link> = {}): Promise<Timeline> {
    return this.device.during(async () => {
      const checked = linkOf(link);
      const step = this.completed + 1;
      // Rehearsing takes long, so a replay of the same step on another link uses the same timings.
      if (this.rehearsal?.step !== step || Object.keys(link).length === 0) {
        this.rehearsal = { step, replay: await rehearse(this.cluster, await this.stepper.batchAt(step)) };
      }
      return this.rehearsal.replay(checked);
    });
  }

  /** Writes a checkpoint of the last step, if there is a run folder that lacks one. It waits like `generate`. */
  save(): Promise<void> {
    return this.device.during(async () => {
      const { folder, cluster, recipe, completed: step, valLoss } = this;
      if (!folder || this.savedStep === step) return;
      const { fingerprint: data, tokenizer } = this.prepared.data;
      await folder.save(cluster, { step, recipe, valLoss, data, tokenizer, base: this.prepared.source?.base });
      this.savedStep = step;
    });
  }

  /** Frees the devices and the run folder, and ends the workers. */
  async close(): Promise<void> {
    await this.device.during(() => Promise.all([this.cluster.close(), this.sampler.close(), this.folder?.release()]));
  }

  private get textModel(): TextModel {
    return { recipe: this.recipe, tokenizer: this.prepared.data.tokenizer };
  }

  private checkHoldsBase(options: { base?: boolean }): void {
    if (options.base === true && this.prepared.source?.changedBase) {
      throw new InputError(
        "This run's adapter replaces tensors of its base, so the trainer does not hold that base as it was. " +
          "Open the run or the adapter with TrainedModel.open, whose generate and sample take base.",
      );
    }
  }

  /** Lends `use` one rank that holds the whole model, with the EMA weights if the run has them. */
  private withModel<T>(use: (cluster: Cluster) => Promise<T>): Promise<T> {
    return this.device.during(async () => use(await this.sampler.clusterAt(this.completed)));
  }

  private async loop(options: RunOptions): Promise<void> {
    const { signal, onStep, onEvents, eventSteps = Number.POSITIVE_INFINITY } = options;
    const lastRecorded = onEvents ? this.completed + eventSteps : 0;
    const { steps, evalEvery, previewEvery, checkpointEvery, checkpoints = true } = this.recipe.trainer;
    const stepsUntil = (every: number): number => (every > 0 ? every - (this.completed % every) : steps);
    const { steps: asked } = parseOptions({ steps: whole(0).default(steps) }, { steps: options.steps });
    const end = Math.min(steps, this.completed + asked);
    let burst = 1;
    while (this.completed < end && !signal?.aborted && !this.reachedTarget) {
      // A burst ends at the next step after which something is due.
      const untilDue = [evalEvery, previewEvery, checkpointEvery].map(stepsUntil);
      const count = Math.min(burst, end - this.completed, ...untilDue);
      const taken = await this.device.during(() => this.takeSteps(count, lastRecorded));
      const lines = taken.map(({ metrics }) => metrics);
      await this.showMonitors(lines);
      // The next burst is as many steps as should fit in BURST_MS, at the speed of this one.
      burst = Math.max(1, Math.min(STEPS_PER_READBACK, Math.floor(BURST_MS / lines[0].stepMs)));
      for (const { metrics, events } of taken) {
        if (metrics.step <= lastRecorded) onEvents?.(events, metrics.step);
        await onStep?.(metrics);
      }
      this.checkProgress(lines);
      // While steps are being skipped the weights are in doubt, and saving them would push out good checkpoints.
      if (checkpoints && this.isDue(checkpointEvery) && this.skippedInARow === 0) await this.save();
      const { preview } = this.prepared.data;
      if (preview && this.folder && this.isDue(previewEvery)) {
        const picture = await this.withModel((cluster) => preview(predictOn(cluster)));
        await this.store.write(this.folder.previewPath(this.completed), picture);
      }
    }
    if (checkpoints) await this.save();
  }

  private validate(): Promise<Evaluation | undefined> {
    return evaluate(this.cluster, this.recipe, this.prepared.data.validation, this.recipe.trainer.evalBatches);
  }

  /** Whether something that happens every so many steps is due now. Everything is due after the last step. */
  private isDue(every: number): boolean {
    return this.completed === this.recipe.trainer.steps || (every > 0 && this.completed % every === 0);
  }

  /** Takes one burst of at most `most` steps, and validates the model if that is due. */
  private async takeSteps(most: number, lastRecorded: number): Promise<TakenStep[]> {
    const { evalEvery, checkpointEvery, keepBy } = this.recipe.trainer;
    const taken = await this.stepper.take(this.completed + 1, most, lastRecorded);
    const lines = taken.map(({ metrics }) => metrics);
    [this.completed, this.valLoss] = [this.completed + taken.length, undefined];
    this.folder?.addMetrics(lines);
    if (this.isDue(evalEvery) || (keepBy === "best" && this.isDue(checkpointEvery))) {
      const loss = (await this.validate())?.loss;
      lines[lines.length - 1].valLoss = loss;
      if (Number.isFinite(loss)) this.valLoss = loss;
    }
    return taken;
  }

  /** This runs outside the device's lock, since a monitor may need that lock itself, for example to generate text. */
  private async showMonitors(lines: readonly StepMetrics[]): Promise<void> {
    try {
      for (const line of lines)
        for (const monitor of this.monitors) addFigures(line, await monitor.onStep?.(line, this));
    } finally {
      await this.device.during(async () => this.folder?.writeMetrics());
    }
  }

  /** Stops a run that has diverged. */
  private checkProgress(lines: readonly StepMetrics[]): void {
    const { steps } = this.recipe.trainer;
    for (const { step, skipped } of lines) {
      this.skippedInARow = skipped ? this.skippedInARow + 1 : 0;
      // At the last step a shorter streak is enough, since a run must not end as a success while it is diverging.
      if (this.skippedInARow >= (step === steps ? Math.min(2, steps) : MAX_SKIPPED_IN_A_ROW)) {
        throw new Error(
          `The gradient was not finite for ${this.skippedInARow} steps in a row, up to step ${step}, so the run has ` +
            "stopped. Those steps changed nothing. Start a new run with a lower optim.lr, from sound weights.",
        );
      }
    }
  }
}

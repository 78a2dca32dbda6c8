/**
 * A rank is what one process is under `torchrun`. It holds its part of the model and the programs that run it, and
 * answers the requests that cluster.ts sends: first to train and evaluate, and then, for a rank that holds the whole
 * model, to generate, predict and inspect. It knows nothing of files or datasets. By default it has a worker and a GPU
 * device to itself, and shared-device.ts puts all the ranks on one.
 */

import { type ProxyMarked, proxy } from "comlink";
import type { Batch } from "../../data/batch.ts";
import { InputError } from "../../errors.ts";
import { type AdapterSummary, sharesHostMemory } from "../../gpu/adapter.ts";
import type { Gpu } from "../../gpu/gpu.ts";
import { type Lap, stopwatchFor } from "../../gpu/stopwatch.ts";
import { CompileError, fallBack } from "../../graph/fallback.ts";
import { type LiveTensor, liveAtPeak, type MemoryPlan } from "../../graph/memory.ts";
import { CLIP_METRIC, type Totals } from "../../graph/metric-accumulator.ts";
import { fuseAdditions } from "../../graph/passes/fuse.ts";
import { pruned } from "../../graph/passes/prune.ts";
import type { Primitives } from "../../graph/primitives.ts";
import { trace } from "../../graph/trace.ts";
import { type Reader, type Replay, Workspace } from "../../graph/workspace.ts";
import { tensorCoreVariantFor } from "../../kernels/matmul/tensor-cores.ts";
import { type Tuning, tuningFor } from "../../kernels/tuning.ts";
import type { CommonConfig } from "../../models/architecture.ts";
import type { RankTransport } from "../../parallel/transport/rank-transport.ts";
import { Recorder, type Recording, type TurnTaking } from "../../parallel/transport/recorder.ts";
import type { PredictionPass } from "../../tasks/task.ts";
import { type Burst, Decoder, type Extras as DecodingExtras } from "../inference/decoding.ts";
import { Inspector, type LayerInspection } from "../inference/inspector.ts";
import { type Predictions, Predictor } from "../inference/predictor.ts";
import { splitBatch } from "../micro-batches.ts";
import { buildRankParts, inferencePrimitives, type RankParts } from "../rank-parts.ts";
import type { Recipe } from "../recipe/fields.ts";
import { type LoadedStep, runChunk, traceStep, trainStep } from "../step.ts";
import { loadStep } from "./load-step.ts";
import { RankState, type StateBytes, type StateLayout, stateBytes } from "./rank-state.ts";
import type { StatusReporter } from "./watchdog.ts";

export interface DeviceOptions {
  /**
   * The bytes that a software adapter or Apple's may use. They have no limit of their own short of the machine's
   * memory.
   */
  hostMemory?: number;
  /** Kernel variants to use instead of the adapter's defaults. */
  pinned?: Tuning["pinned"];
}

export interface RankSetup extends DeviceOptions {
  recipe: Recipe;
  /** Without this the rank holds weights alone, to evaluate and generate. */
  trains: boolean;
  /** Whether a simpler kernel may replace one that does not compile. That needs a listener to be warned. */
  mayFallBack?: boolean;
}

/** A rank's number, and its message ports to the other ranks and to the watchdog. */
export interface RankLines {
  rank: number;
  peers: Map<number, MessagePort>;
  watchdog: MessagePort;
}

/** What a rank runs on. Its device may be shared with other ranks. */
export interface RankHost {
  number: number;
  gpu: Gpu;
  transport: RankTransport;
  status: StatusReporter;
}

export interface RankSummary extends StateLayout {
  adapter: AdapterSummary;
  /** In a training step. Weights, gradients and optimizer are parts of `state`. */
  memory: MemoryPlan["bytes"] & StateBytes;
}

export interface StepRequest {
  batch: Batch;
  lr: number;
  isRecorded?: boolean;
  /** Takes one half of the step, so that the raw gradients can be read in between. */
  only?: "gradient" | "update";
}

/** What one rank has to say of one step. */
export interface StepReport {
  /** This rank's share of the step's metrics, such as the sum of the losses. */
  totals: Totals;
  /** What this rank has sent to others since the last training step began. */
  bytesSent: number;
  recording?: Recording;
}

/** `base` runs the model without its LoRA adapter. */
type Extras = DecodingExtras & { base?: boolean };

export class Rank {
  readonly summary: RankSummary;
  /** Checkpoints are read and restored through this. The mark lets the cluster call its methods from outside. */
  readonly state: RankState & ProxyMarked;
  /** Every trace reads this one object, so a simpler kernel that a fallback pins is used by all later traces. */
  private readonly tuning: Tuning;
  private readonly gpu: Gpu;
  private readonly transport: RankTransport;
  private readonly workspace: Workspace;
  private readonly parts: RankParts;
  private readonly status: StatusReporter;
  private readonly training: LoadedStep | undefined;
  /** While this is set, it times every replay of the step's programs, and every collective. */
  private recorder: Recorder | undefined;
  private discarding: Replay | undefined;
  private evaluation: Replay[] | undefined;
  /** There is a decoder with and without the adapter, and for each length of conditioning sequence. */
  private readonly decoders = new Map<string, Decoder>();
  private readonly predictors = new Map<boolean, Predictor>();
  private inspector: Inspector | undefined;

  private constructor(
    private readonly setup: RankSetup,
    { number, gpu, transport, status }: RankHost,
  ) {
    const { adapter } = gpu;
    const { recipe, trains } = setup;
    const tensorCores = trains && recipe.trainer.tensorCores ? tensorCoreVariantFor(adapter) : undefined;
    this.tuning = { ...tuningFor(adapter, setup.pinned), tensorCores };
    this.gpu = gpu;
    this.transport = transport;
    this.status = status;
    const memoryLimit = sharesHostMemory(adapter) ? setup.hostMemory : undefined;
    this.workspace = new Workspace(gpu, memoryLimit, {
      start: (collectives) => this.recorder?.start(transport, collectives) ?? transport.start(collectives),
    });
    this.parts = buildRankParts(recipe, number, this.tuning);

    this.state = proxy(new RankState(this.parts, this.workspace, trains));
    this.training = trains
      ? loadStep(this.parts, this.workspace, (activity, replay) => this.recorder?.during(activity, replay) ?? replay())
      : undefined;
    const memory = { ...this.workspace.memory.bytes, ...stateBytes(this.state.buckets, recipe, trains) };
    this.summary = { adapter, ...this.state.layout, memory };
  }

  static async load(setup: RankSetup, host: RankHost): Promise<Rank> {
    const [rank, { gpu }] = [new Rank(setup, host), host];
    try {
      await rank.workspace.compile();
      await gpu.check();
      return rank;
    } catch (error) {
      rank.chooseSimplerKernels(error);
      // Starting afresh frees the activations of the programs that failed.
      await gpu.queue.drain();
      rank.workspace.dispose();
      return await Rank.load({ ...setup, pinned: rank.tuning.pinned }, host);
    }
  }

  train(steps: readonly StepRequest[]): Promise<StepReport[]> {
    return this.report(steps, (step) => {
      const recorder = step.isRecorded ? new Recorder(this.parts.mesh.rank, this.gpu.queue) : undefined;
      return this.record(recorder, () => this.step(step));
    });
  }

  gradients(batch: Batch): Promise<StepReport[]> {
    return this.train([{ batch, lr: 0, only: "gradient" }]);
  }

  discardGradients(): Promise<void> {
    const zero = (): void => {
      for (const bucket of this.parts.dataParallel.trained) bucket.zeroGradients();
    };
    this.discarding ??= this.workspace.load([trace(this.tuning, zero)])[0];
    return this.discarding();
  }

  /** Times a step's gradient while the ranks take turns on the GPU, and then throws the gradient away. */
  async rehearse(batch: Batch, turns: TurnTaking): Promise<StepReport[]> {
    const recorder = await Recorder.alone(this.parts.mesh.rank, this.gpu.queue, this.status.reporting(turns));
    return this.report([batch], async () => {
      const recording = await this.record(recorder, () => this.step({ batch, lr: 0, only: "gradient" }));
      await this.discardGradients();
      return recording;
    });
  }

  /**
   * Times every launch of some steps, with the ranks taking turns. A learning rate of zero leaves the weights alone.
   */
  async profile(batches: readonly Batch[], turns: TurnTaking, useTimestamps: boolean): Promise<Lap[]> {
    const { queue } = this.gpu;
    const recorder = await Recorder.alone(this.parts.mesh.rank, queue, this.status.reporting(turns));
    // A queue has one stopwatch. On a shared device the first rank sets it, and returns the laps of all the ranks.
    const stopwatch = queue.stopwatch ? undefined : await stopwatchFor(this.gpu, useTimestamps);
    queue.stopwatch ??= stopwatch;
    await this.report(batches, (batch) => this.record(recorder, () => this.step({ batch, lr: 0 })));
    queue.stopwatch = undefined;
    return stopwatch?.laps ?? [];
  }

  /** The tensors that are alive when memory peaks, for one micro-batch through this rank's first chunk. */
  liveAtPeak(): LiveTensor[] {
    const { passes, update } = traceStep(this.parts);
    return liveAtPeak([...passes[0], update]);
  }

  async evaluate(batches: readonly Batch[]): Promise<StepReport[]> {
    const { parts, workspace, tuning } = this;
    const evaluation = await this.withFallback(async () => {
      this.evaluation ??= parts.chunks.flatMap((chunk) =>
        workspace.load(fuseAdditions(pruned([trace(tuning, () => runChunk(parts, chunk))]))),
      );
      await workspace.compile();
      return this.evaluation;
    });
    return await this.report(batches, async (batch) => {
      const ios = splitBatch(batch, parts.recipe, parts.mesh);
      for (const replay of evaluation) for (const io of ios) await replay(io);
      return undefined;
    });
  }

  /** For a rank that holds the whole model. See `Decoder.feed`. */
  feed(tokens: number[], start: number, capacity: number, extras: Extras = {}): Promise<Float32Array> {
    return this.withFallback(() => this.decoderFor(capacity, extras).feed(tokens, start, extras));
  }

  /** For a rank that holds the whole model. See `Decoder.draw`. */
  drawTokens(tokens: number[], start: number, capacity: number, burst: Burst, extras: Extras = {}): Promise<number[]> {
    return this.withFallback(() => this.decoderFor(capacity, extras).draw(tokens, start, burst, extras));
  }

  /** For a rank that holds the whole model. See `Decoder.cachedTokens`. A cache that has to grow starts empty. */
  cachedTokens(prompt: number[], capacity: number, step: number, extras: Extras = {}): number {
    return this.decoderFor(capacity, extras).cachedTokens(prompt, step);
  }

  /** For a rank that holds the whole model. See `Predictor.predict`. */
  predict(
    batch: Batch,
    sequences: number,
    length: number,
    { sideLength = 0, base = false } = {},
  ): Promise<Float32Array> {
    return this.withFallback(() => this.predictorFor(base).predict(batch, sequences, length, sideLength));
  }

  /** For a rank that holds the whole model. See `Predictor.outputs`. Bad input comes back as its message. */
  outputs(pass: PredictionPass, names?: readonly string[]): Promise<Predictions | string> {
    return this.withFallback(() => this.predictorFor(false).outputs(pass, names)).catch((error: unknown) =>
      error instanceof InputError ? error.message : Promise.reject(error),
    );
  }

  /** For a rank that holds the whole model. `length` is the most tokens that it will ever be given. */
  inspect(tokens: number[], length: number): Promise<LayerInspection[]> {
    return this.withFallback(() => {
      this.inspector ??= new Inspector(...this.wholeModel(), length);
      return this.inspector.inspect(tokens);
    });
  }

  /** What the device has been asked for so far. On a shared device, that covers all the ranks. */
  counts(): Gpu["created"] & Gpu["queue"]["counts"] & { pipelines: number } {
    return { ...this.gpu.created, pipelines: this.gpu.compiler.count, ...this.gpu.queue.counts };
  }

  /** Throws the error again, unless it is a CompileError and there are simpler kernels to try. */
  private chooseSimplerKernels(error: unknown): void {
    if (!(error instanceof CompileError && this.setup.mayFallBack)) throw error;
    const { tuning, warnings } = fallBack(error, this.tuning);
    this.tuning.pinned = tuning.pinned;
    for (const warning of warnings) this.status.fellBack(warning);
  }

  /** If a kernel of `work` does not compile, does it all again on simpler ones. So it must be safe to repeat. */
  private async withFallback<T>(work: () => Promise<T>): Promise<T> {
    try {
      return await work();
    } catch (error) {
      this.chooseSimplerKernels(error);
      this.evaluation = this.inspector = undefined;
      this.predictors.clear();
      for (const decoder of this.decoders.values()) decoder.unload();
      return await this.withFallback(work);
    }
  }

  private predictorFor(base: boolean): Predictor {
    const predictor = this.predictors.get(base) ?? new Predictor(...this.wholeModel(base));
    this.predictors.set(base, predictor);
    return predictor;
  }

  private decoderFor(capacity: number, { base = false, conditioning }: Extras): Decoder {
    const key = `${base} ${conditioning?.length}`;
    let decoder = this.decoders.get(key);
    if (!decoder || decoder.capacity < capacity) {
      decoder = new Decoder(...this.wholeModel(base), capacity);
      this.decoders.set(key, decoder);
    }
    return decoder;
  }

  /** What a program that only runs the model is made from. `base` leaves any adapter out. */
  private wholeModel(base = false): [CommonConfig, Primitives, Workspace, Tuning] {
    return [this.setup.recipe.model, inferencePrimitives(this.parts, base), this.workspace, this.tuning];
  }

  /** The first half of a step is `trainStep` with an update that does nothing, and the second half is the update. */
  private async step({ batch, lr, only }: StepRequest): Promise<void> {
    const { training } = this;
    if (!training) throw new Error("This rank was not opened for training.");
    if (only === "update") return training.update(lr);
    this.transport.resetTraffic();
    await trainStep(only === "gradient" ? { ...training, async update() {} } : training, batch, lr);
  }

  /** Runs the steps back to back, and then reads all their metrics from the GPU together. */
  private async report<T>(
    steps: readonly T[],
    run: (step: T) => Promise<Recording | undefined>,
  ): Promise<StepReport[]> {
    const { transport } = this;
    const recordings: (Recording | undefined)[] = [];
    const bytesSent: number[] = [];
    const take = async (step: T): Promise<void> => void recordings.push(await transport.step(() => run(step)));
    const reader: Reader = {
      async read(ranges) {
        const metrics = await transport.readMetrics(ranges);
        bytesSent.push(...metrics.bytesSent);
        return metrics.data;
      },
    };
    const allTotals = await this.parts.metrics.collect(this.workspace, steps, take, reader);
    // The cluster adds up all the ranks' totals. But tensor-parallel ranks sum over the same tokens, and all ranks have
    // the same clip state, so only the first of those ranks reports each figure.
    const { mesh } = this.parts;
    const isOwn = ([name]: [string, unknown]): boolean =>
      (name === CLIP_METRIC ? mesh.rank : mesh.along("tp").index) === 0;
    return allTotals.map((totals, index) => ({
      recording: recordings[index],
      bytesSent: bytesSent[index],
      totals: Object.fromEntries(Object.entries(totals).filter(isOwn)),
    }));
  }

  private async record(recorder: Recorder | undefined, run: () => Promise<void>): Promise<Recording | undefined> {
    if (!recorder) return void (await run());
    this.recorder = recorder;
    try {
      await run();
    } finally {
      this.recorder = undefined;
    }
    return { events: recorder.events, timedEvents: recorder.timedEvents, waitMs: recorder.waitMs };
  }
}

/** One device and its programs. A rank lives in a worker, and knows nothing of files or datasets. */
import type { Batch } from "../data/batch.ts";
import type { AdapterSummary } from "../gpu/adapter.ts";
import { Gpu } from "../gpu/gpu.ts";
import type { Io } from "../graph/program.ts";
import type { Totals } from "../graph/tallies.ts";
import { type Tensor, view } from "../graph/tensor.ts";
import type { Piece, StateKind } from "../graph/weights.ts";
import { type Replay, Workspace } from "../graph/workspace.ts";
import { range } from "../kernels/kernel.ts";
import type { Tuning } from "../kernels/tuning.ts";
import { Decoder } from "./decoding.ts";
import { Programs } from "./programs.ts";
import type { Recipe } from "./recipe-fields.ts";

export interface DeviceOptions {
  /** The bytes that a software adapter may use. It has no limit of its own short of the machine's memory. */
  hostMemory?: number;
  /** Kernel variants to use instead of the adapter's defaults. */
  pinned?: Tuning["pinned"];
}

export interface RankSetup extends DeviceOptions {
  recipe: Recipe;
  /** Without this the rank holds weights alone, to evaluate and generate. */
  trains: boolean;
}

export interface RankSummary {
  adapter: AdapterSummary;
  pieces: Piece[];
  /** The GPU memory of a training step. */
  peakBytes: number;
}

/** Some elements of a bucket. */
export interface Extent {
  bucket: number;
  start: number;
  length: number;
}

export class Rank {
  readonly summary: RankSummary;
  private readonly tuning: Tuning;
  private readonly workspace: Workspace;
  private readonly programs: Programs;
  private readonly training: Record<"forward" | "backward" | "update", Replay> | undefined;
  private evaluation: Replay | undefined;
  private decoder: Decoder | undefined;

  private constructor(
    private readonly gpu: Gpu,
    private readonly setup: RankSetup,
  ) {
    const { adapter } = gpu;
    this.tuning = { adapterClass: adapter.class, pinned: setup.pinned };
    this.workspace = new Workspace(gpu, adapter.class === "software" ? setup.hostMemory : undefined);
    this.programs = new Programs(setup.recipe, this.tuning);
    const { buckets, pieces } = this.programs.weights;
    const kinds: StateKind[] = setup.trains ? ["weights", "gradients", "means", "variances"] : ["weights"];
    this.workspace.reserve(buckets.flatMap((bucket) => kinds.map((kind) => bucket.state(kind))));
    if (setup.trains) {
      const [forward, backward] = this.workspace.load(this.programs.training());
      const [update] = this.workspace.load([this.programs.update()]);
      this.training = { forward, backward, update };
    }
    this.summary = { adapter, pieces, peakBytes: this.workspace.memory.bytes.total };
  }

  static async open(setup: RankSetup): Promise<Rank> {
    const gpu = await Gpu.open("largest");
    try {
      const rank = new Rank(gpu, setup);
      await gpu.check();
      return rank;
    } catch (error) {
      await gpu.close();
      throw error;
    }
  }

  train(steps: readonly { batch: Batch; lr: number }[]): Promise<Totals[]> {
    return this.programs.tallies.collect(this.workspace, steps, async ({ batch, lr }) => {
      await this.accumulate(batch);
      await this.training?.update({ inputs: { lr: Float32Array.of(lr) }, outputs: {} });
    });
  }

  /** A step without its update, which leaves the raw gradients to be read. */
  async gradients(batch: Batch): Promise<Totals[]> {
    return await this.programs.tallies.collect(this.workspace, [batch], () => this.accumulate(batch));
  }

  evaluate(batches: readonly Batch[]): Promise<Totals[]> {
    this.evaluation ??= this.workspace.load([this.programs.evaluation()])[0];
    const { evaluation } = this;
    return this.programs.tallies.collect(this.workspace, batches, async (batch) => {
      for (const io of this.microBatches(batch)) await evaluation(io);
    });
  }

  feed(tokens: number[], start: number, capacity: number): Promise<Float32Array> {
    if (!this.decoder || this.decoder.capacity < capacity) {
      this.decoder = new Decoder(this.setup.recipe.model, this.programs.weights, this.workspace, this.tuning, capacity);
    }
    return this.decoder.feed(tokens, start);
  }

  async read(kind: StateKind, extents: readonly Extent[]): Promise<Float32Array[]> {
    const data = await this.workspace.read(extents.map((extent) => this.locate(kind, extent)));
    return data.map((bytes) => new Float32Array(bytes));
  }

  async write(kind: StateKind, parts: readonly (Extent & { values: Float32Array })[]): Promise<void> {
    for (const part of parts) this.workspace.write(this.locate(kind, part), part.values);
    await this.gpu.queue.drain(); // Uploads are staged until then, and a whole model's would double its memory.
  }

  async readProgress(): Promise<number[]> {
    const [bytes] = await this.workspace.read([this.programs.progress]);
    return [...new Float32Array(bytes, 0, 3)];
  }

  writeProgress(progress: readonly number[]): void {
    this.workspace.write(this.programs.progress, Float32Array.from(progress));
  }

  /** What the device has been asked for so far. */
  counts(): Gpu["created"] & Gpu["queue"]["counts"] {
    return { ...this.gpu.created, ...this.gpu.queue.counts };
  }

  close(): Promise<void> {
    return this.gpu.close();
  }

  private async accumulate(batch: Batch): Promise<void> {
    for (const io of this.microBatches(batch)) {
      await this.training?.forward(io);
      await this.training?.backward(io);
    }
  }

  private microBatches({ fields, targetCount }: Batch): Io[] {
    const { globalBatch, microBatch, seqLength } = this.setup.recipe.data;
    const size = microBatch * seqLength;
    // Dividing by the whole step's targets, not each micro-batch's, makes the split invisible to the mathematics.
    const targetWeight = Float32Array.of(1 / Math.max(targetCount, 1));
    return range(globalBatch / microBatch).map((index) => {
      const cut = Object.entries(fields).map(([name, values]) => [
        name,
        values.subarray(index * size, (index + 1) * size),
      ]);
      return { inputs: { ...Object.fromEntries(cut), targetWeight }, outputs: {} };
    });
  }

  private locate(kind: StateKind, { bucket, start, length }: Extent): Tensor {
    return view(this.programs.weights.buckets[bucket].state(kind), [length], start);
  }
}

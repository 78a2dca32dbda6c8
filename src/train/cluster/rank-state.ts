/**
 * The state that a rank keeps from step to step: weights, gradients, optimizer state and the EMA. The host reads and
 * writes it here in f32, however the device stores it, except that quantized weights travel as the words of their
 * blocks. checkpoint/whole-tensors.ts is the other side.
 */
import { bytesOf, type Tensor, view } from "../../graph/tensor.ts";
import { BUCKET_WIDTH, type Bucket, type Piece, type StateKind } from "../../graph/weights.ts";
import type { Workspace } from "../../graph/workspace.ts";
import { SCALER } from "../../kernels/fp8/kernel.ts";
import { fromBf16, fromE4m3, toBf16, toE4m3 } from "../../kernels/storage/host.ts";
import { stateNamesOf } from "../../optim/optimizer.ts";
import { OPTIMIZERS } from "../../optim/registry.ts";
import type { Range } from "../../util/math.ts";
import type { RankParts } from "../rank-parts.ts";
import type { Recipe } from "../recipe/fields.ts";

/** Some consecutive elements of a bucket, which is one flat buffer of many weights. See graph/weights.ts. */
export interface Extent {
  bucket: number;
  start: number;
  length: number;
  /** If the weights there are held in fp8, the name of their scaler. */
  scaler?: string;
}

/** The contents of an extent: numbers, or the words of quantized blocks. */
export type Elements = Float32Array | Uint32Array;

/** What is written to an extent. Weights that are held in fp8 come with the `scale` to store them under. */
export type Written = Extent & { values: Elements; scale?: number };

export interface StateLayout {
  pieces: Piece[];
  /** For each bucket, the rows that this rank holds, and those that it is the one to save. */
  buckets: { held: Record<string, Range | undefined>; saved?: Range }[];
}

/** Master weights and the EMA count as the optimizer's, with its own state, such as the first and second moment. */
export type StateBytes = Record<"weights" | "gradients" | "optimizer", number>;

/** The kinds of state that a bucket has in a run. Without `trains`, that is its weights alone. */
export function kindsOf(bucket: Bucket, { optim }: Recipe, trains: boolean): StateKind[] {
  if (!trains || bucket.treatment.isFrozen) return ["weights"];
  const masters = bucket.exact === "masters" ? ["masters"] : [];
  const stateNames = stateNamesOf(OPTIMIZERS[optim.name], bucket.treatment);
  return ["weights", ...masters, "gradients", ...stateNames, ...(optim.ema ? ["ema"] : [])];
}

export function stateBytes(buckets: readonly Bucket[], recipe: Recipe, trains: boolean): StateBytes {
  const bytes = { weights: 0, gradients: 0, optimizer: 0 };
  for (const bucket of buckets) {
    for (const kind of kindsOf(bucket, recipe, trains)) {
      bytes[kind === "weights" || kind === "gradients" ? kind : "optimizer"] += bytesOf(bucket.state(kind));
    }
  }
  return bytes;
}

export class RankState {
  readonly buckets: readonly Bucket[];
  private readonly kinds: StateKind[][];

  constructor(
    private readonly parts: RankParts,
    private readonly workspace: Workspace,
    trains: boolean,
  ) {
    const { buckets } = parts.dataParallel.weights;
    this.buckets = buckets;
    this.kinds = buckets.map((bucket) => kindsOf(bucket, parts.recipe, trains));
    workspace.reserve(buckets.flatMap((bucket, index) => this.kinds[index].map((kind) => bucket.state(kind))));
  }

  get layout(): StateLayout {
    const { pieces, buckets } = this.parts.dataParallel.weights;
    return {
      pieces,
      buckets: buckets.map((bucket, index) => ({
        held: Object.fromEntries(this.kinds[index].map((kind) => [kind, bucket.held(kind)])),
        saved: bucket.isPrimary ? bucket.owned : undefined,
      })),
    };
  }

  /**
   * Weights are read from their f32 master copy, if any. A kind of state that a bucket lacks is read as its weights.
   */
  async read(asked: StateKind, extents: readonly Extent[]): Promise<Elements[]> {
    const kind = asked === "weights" ? "masters" : asked;
    const tensors = extents.map((extent) =>
      this.locate(this.kinds[extent.bucket].includes(kind) ? kind : "weights", extent),
    );
    const { scalers } = this.parts.dataParallel.weights;
    const data = await this.workspace.read(scalers.names.length > 0 ? [...tensors, scalers.table] : tensors);
    const scaleOf = ({ scaler = "" }: Extent): number =>
      new Float32Array(data[tensors.length])[scalers.names.indexOf(scaler) * SCALER.width + SCALER.scale];
    return tensors.map(({ dtype }, index) => {
      const bytes = data[index];
      if (dtype === "e4m3") return fromE4m3(bytes, scaleOf(extents[index]));
      return dtype === "bf16" ? fromBf16(bytes) : dtype === "u32" ? new Uint32Array(bytes) : new Float32Array(bytes);
    });
  }

  async write(kind: StateKind, parts: readonly Written[]): Promise<void> {
    for (const part of parts) this.writePart(kind, part);
    // Uploads stay in the host's memory until the queue drains, and a whole model's would double that memory.
    await this.workspace.gpu.queue.drain();
  }

  /** Sets the scales of those of these fp8 matrices that the rank computes with. */
  writeWeightScales(scales: ReadonlyMap<string, number>): void {
    const { scalers } = this.parts.dataParallel.weights;
    for (const [name, scale] of scales) {
      if (scalers.names.includes(name))
        this.workspace.write(scalers.of(name), new Float32Array(SCALER.width).with(SCALER.scale, scale));
    }
  }

  /** Weights are also written to their f32 master copy, as far as this rank holds that. */
  private writePart(kind: StateKind, part: Written): void {
    const { bucket, values, scale = 1 } = part;
    const tensor = this.locate(kind, part);
    if (tensor.dtype === "e4m3") this.workspace.write(tensor, toE4m3(values as Float32Array, scale));
    else this.workspace.write(tensor, tensor.dtype === "bf16" ? toBf16(values as Float32Array) : values);
    if (kind !== "weights" || !this.kinds[bucket].includes("masters")) return;
    const held = this.buckets[bucket].held("masters");
    const start = Math.max(part.start, held.start * BUCKET_WIDTH);
    const length = Math.min(part.start + part.length, (held.start + held.count) * BUCKET_WIDTH) - start;
    const within = values.subarray(start - part.start).subarray(0, length);
    if (length > 0) this.writePart("masters", { bucket, start, length, values: within });
  }

  /** The number of updates so far, and the bias corrections of the first and second moment. */
  async readProgress(): Promise<number[]> {
    const [bytes] = await this.workspace.read([this.parts.progress.tensor]);
    return [...new Float32Array(bytes, 0, 3)];
  }

  /** Each layer's fp8 scales, under the name of its first weight, or of its attention. Other precisions have none. */
  async readScalers(): Promise<[string, Float32Array][]> {
    const { scalers } = this.parts;
    const data = await this.workspace.read(scalers.names.map((name) => scalers.of(name)));
    return scalers.names.map((name, index) => [name, new Float32Array(data[index])]);
  }

  restore(progress: readonly number[], saved: ReadonlyMap<string, Float32Array>): void {
    const { parts, workspace } = this;
    workspace.write(parts.progress.tensor, Float32Array.from(progress));
    for (const [name, values] of saved) {
      if (parts.scalers.names.includes(name)) workspace.write(parts.scalers.of(name), values);
    }
  }

  private locate(kind: StateKind, { bucket, start, length }: Extent): Tensor {
    const holder = this.buckets[bucket];
    return view(holder.state(kind), [length], start - holder.held(kind).start * BUCKET_WIDTH);
  }
}

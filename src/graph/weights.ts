/**
 * Flat weight buckets. Weights have Hugging Face's names and shapes, but they lie end to end in a few large buffers,
 * like the `FlatParameter` of PyTorch's FSDP and the gradient buckets of its DDP. A bucket's gradients and optimizer
 * state are laid out the same way:
 *
 *   weights     | q_proj  k_proj  v_proj | o_proj | gate_proj  up_proj | …
 *   gradients   | q_proj  k_proj  v_proj | o_proj | gate_proj  up_proj | …
 *
 * An op sees its weight as a view into the bucket. The optimizer and the collectives see only whole buckets, so they
 * take a few launches and messages, however many layers there are. ZeRO shards a bucket by cutting it into equal parts,
 * wherever the weights begin and end (see parallel/data/).
 *
 * A bucket of quantized matrices holds the 32-bit words of their blocks (see kernels/storage/quantized.ts), and is
 * sharded and gathered like any other. So is a bucket of fp8 matrices (see fp8-weights.ts).
 */
import { InputError } from "../errors.ts";
import { BINDING_ALIGNMENT } from "../gpu/gpu.ts";
import { zeroKernel } from "../kernels/copy/kernel.ts";
import { BLOCK, blocksOver, type QuantizedType, wordsPerBlock } from "../kernels/storage/quantized.ts";
import { ceilDiv, type Range, roundUp } from "../util/math.ts";
import { cached } from "../util/objects.ts";
import { WeightScalers } from "./fp8-weights.ts";
import { bytesOf, quadsOf, rowsOf, type Shape, state, type Tensor, view, type Weight, widthOf } from "./tensor.ts";
import { empty, launch } from "./trace.ts";

/** A bucket is a matrix this wide, so that each of its rows of f32 is aligned for binding. */
export const BUCKET_WIDTH = BINDING_ALIGNMENT / 4;
/** A bucket holds up to 32 MiB of f32. A weight that is larger has a bucket to itself. */
const MAX_BUCKET_ROWS = 2 ** 25 / BINDING_ALIGNMENT;

/** Describes one named weight, and the part of it that this rank holds. */
export interface WeightSpec {
  name: string;
  /** The shape of the whole tensor, before any sharding. */
  shape: Shape;
  /** The initial values are normal, uniform within ±bound, or constant. */
  init: { std: number } | { bound: number } | { constant: number };
  /** The numbered module that it belongs to, such as "model.layers.3". FSDP gathers one such module at a time. */
  layer?: string;
  /** Set on an expert's weight. `sharedName` is its name without the expert's number, which its siblings share. */
  expert?: { sharedName: string };
  /** The part that this rank holds, if not all. A vector is one row. */
  rows?: Range;
  columns?: Range;
  /** Set on the matrix of a linear layer, which nothing but a matmul reads. */
  isLinear?: boolean;
  /** Set on a table whose rows are looked up. */
  isEmbedding?: boolean;
  /** The row of an embedding that look-ups do not train, like `padding_idx` in PyTorch. */
  paddingId?: number;
  /** Other libraries hold this weight as a convolution, so LoRA gives it no adapter. */
  isConvolution?: boolean;
  /** Set on a router's bias, which moves by this much at each step instead of learning. See optim/balance.ts. */
  balanceRate?: number;
  /** The number of ranks that it is cut among. */
  shards?: number;
  /** Labels that the wrappers of the primitives attach. Weights with different tags never share a bucket. */
  tags?: readonly string[];
}

/** A stack is some projections of one input that are stored as one matrix. There is one stack for each expert. */
type Stacks = readonly (readonly WeightSpec[])[];

export function tagged(spec: WeightSpec, tag: string): WeightSpec {
  return { ...spec, tags: [...(spec.tags ?? []), tag] };
}

/**
 * What a linear layer's fp8 scales are known by, given its first weight. A layer's experts share theirs, so the scales
 * do not depend on which experts a rank holds.
 */
export function scalerNameOf({ name, expert }: WeightSpec): string {
  return expert?.sharedName ?? name;
}

/** The rows and columns of a weight that this rank holds. */
export function partOf(spec: WeightSpec): { rows: Range; columns: Range } {
  return {
    rows: spec.rows ?? { start: 0, count: rowsOf(spec) },
    columns: spec.columns ?? { start: 0, count: widthOf(spec) },
  };
}

/**
 * Which elements of each whole row a bucket holds, and how far apart its rows are there. In a quantized matrix the
 * elements are words. A rank holds every block that has any of its columns, so the blocks, and with them the weights,
 * are the same under every layout.
 */
export function storedColumnsOf(spec: WeightSpec, quantized?: QuantizedType): Range & { pitch: number } {
  const { columns } = partOf(spec);
  if (!quantized) return { ...columns, pitch: roundUp(columns.count, 4) };
  const [{ start, count }, words] = [blocksOver(columns), wordsPerBlock(quantized)];
  return { start: start * words, count: count * words, pitch: count * words };
}

/** Where a part of a named tensor lies: in which bucket, and from which element on. */
export interface Piece {
  spec: WeightSpec;
  bucket: number;
  start: number;
  quantized?: QuantizedType;
  /** If it is held in fp8, the name of its scaler. */
  scaler?: string;
}

/**
 * What a bucket keeps for each weight. Ops read "weights" and add to "gradients". Under mixed precision "masters" are
 * the weights in f32, and "ema" is their moving average. Any other name is an optimizer's own state.
 */
export type StateKind = string;

/** How a run treats a weight. */
export interface Treatment {
  dtype: "f32" | "bf16";
  isFrozen: boolean;
  /** The format that a frozen matrix is held in, instead of `dtype`. */
  quantized?: QuantizedType;
  /** Whether the matrix is held in E4M3, instead of `dtype`. */
  isFp8?: boolean;
  /** Whether the optimizer updates it as a whole matrix, as Muon does, rather than a value at a time. */
  needsWholeMatrices?: boolean;
}

/** A bucket that one device holds whole. The kinds of data parallelism in parallel/data/ extend it. */
export class Bucket {
  rows = 0;
  /** In a bucket of fp8 matrices, the rows of each and the name of its scaler. */
  readonly fp8Matrices: { rows: Range; scaler: string }[] = [];
  private readonly tensors = new Map<StateKind, Tensor>();

  constructor(
    readonly first: WeightSpec,
    readonly treatment: Treatment = { dtype: "f32", isFrozen: false },
  ) {}

  /** Which state holds the weights most exactly during training: the master weights, if there are any. */
  get exact(): "weights" | "masters" {
    return this.treatment.dtype === "f32" || this.treatment.isFrozen ? "weights" : "masters";
  }

  /** The type of the elements of the "weights". */
  get dtype(): "f32" | "bf16" | "e4m3" | "u32" {
    const { dtype, isFp8, quantized } = this.treatment;
    return quantized ? "u32" : isFp8 ? "e4m3" : dtype;
  }

  /** Each weight starts at a multiple of this many rows, so that it can be bound. Narrow types have shorter rows. */
  get alignment(): number {
    return BINDING_ALIGNMENT / bytesOf({ shape: [BUCKET_WIDTH], dtype: this.dtype });
  }

  /** Whether weight decay applies. By convention it spares vectors, which are gains and biases. */
  get decays(): boolean {
    return this.first.shape.length > 1;
  }

  /** Weights may share a bucket if each alone would make one with this key. */
  get key(): string {
    const { isFrozen, needsWholeMatrices = false } = this.treatment;
    return `${this.dtype} ${this.decays} ${isFrozen} ${needsWholeMatrices} ${this.first.tags ?? ""}${this.first.balanceRate ?? ""}`;
  }

  /** The rows that this device keeps. */
  held(_kind: StateKind): Range {
    return { start: 0, count: this.rows };
  }

  /** All the rows of the weights or the gradients, for an op to use. */
  whole(kind: "weights" | "gradients"): Tensor {
    return this.state(kind);
  }

  /** Traces the zeroing of all the gradients that this device keeps. */
  zeroGradients(): void {
    const y = this.state("gradients");
    launch(zeroKernel(quadsOf(y)), { y });
  }

  /**
   * The rows of one kind of state that this device keeps. The tensor is made on first use, so a model that only
   * generates has no gradients. Every weight must be declared before that.
   */
  state(kind: StateKind): Tensor {
    const tensor =
      this.tensors.get(kind) ??
      state(
        `the bucket of ${kind} that starts with ${this.first.name}`,
        [this.held(kind).count, BUCKET_WIDTH],
        kind === "weights" ? this.dtype : "f32",
      );
    this.tensors.set(kind, tensor);
    return tensor;
  }
}

/** All of a rank's weights. It packs them into buckets as the model declares them. */
export class Weights<Kind extends Bucket = Bucket> {
  readonly buckets: Kind[] = [];
  readonly pieces: Piece[] = [];
  readonly scalers = new WeightScalers();
  private readonly declared = new Map<string, Weight>();
  private readonly shapes = new Map<string, Shape>();
  private readonly areFp8 = new Map<string, boolean>();
  /** The bucket that is being filled, for each key. */
  private readonly open = new Map<string, Kind>();

  constructor(private readonly makeBucket: (first: WeightSpec) => Kind) {}

  /**
   * Declares one matrix that is made of `stacks`, one under another. Within a stack, each projection is padded to whole
   * quads of output, and so are stacked biases. Declaring the same names again gives the same weight, which is how
   * embeddings are tied.
   */
  declare(stacks: Stacks): Weight {
    for (const { name, shape } of stacks.flat()) {
      const first = cached(this.shapes, name, () => shape);
      if (String(first) === String(shape)) continue;
      throw new InputError(
        `The weight ${name} is declared as [${first.join(", ")}] and as [${shape.join(", ")}]. Name them apart.`,
      );
    }
    const fresh = this.makeBucket(stacks[0][0]);
    const isFp8 = fresh.dtype === "e4m3";
    const tied = stacks.flat().find(({ name }) => cached(this.areFp8, name, () => isFp8) !== isFp8);
    if (tied) {
      throw new InputError(
        `Only a linear layer can read a matrix in fp8, and ${tied.name} has another use too. Leave trainer.fp8ParamGather out.`,
      );
    }
    // Only a matmul reads a quantized matrix, so any other op that is tied to one gets a copy of its own.
    const key = JSON.stringify([fresh.dtype, stacks.flat().map(({ name, rows, columns }) => [name, rows, columns])]);
    const weight = this.declared.get(key) ?? this.place(stacks, fresh);
    this.declared.set(key, weight);
    return weight;
  }

  private place(stacks: Stacks, fresh: Kind): Weight {
    const [first] = stacks[0];
    const isVector = first.shape.length === 1;
    const width = partOf(first).columns.count;
    const { starts, height } = stacked(stacks);
    const shape = isVector ? [height] : [height, width];
    const { dtype, isFrozen, isFp8, quantized } = fresh.treatment;
    const stride = isVector ? 1 : storedColumnsOf(first, quantized).pitch;
    const rows = roundUp(ceilDiv(height * stride, BUCKET_WIDTH), fresh.alignment);
    const bucket = this.bucketWithRoom(fresh, rows);
    const start = bucket.rows * BUCKET_WIDTH;
    const scaler = isFp8 ? scalerNameOf(first) : undefined;
    if (scaler) {
      this.scalers.declare(scaler);
      bucket.fp8Matrices.push({ rows: { start: bucket.rows, count: rows }, scaler });
    }
    bucket.rows += rows;
    const index = this.buckets.lastIndexOf(bucket);
    for (const [spec, row] of starts) {
      this.pieces.push({ spec, bucket: index, start: start + row * stride, quantized, scaler });
    }
    const blocks = quantized && asBlocks(first, height, quantized);
    return {
      shape,
      dtype,
      value: () =>
        blocks
          ? { ...view(bucket.whole("weights"), [height * stride], start), ...blocks }
          : { ...view(bucket.whole("weights"), shape, start), ...(scaler && { scaler: this.scalers.of(scaler) }) },
      // Nothing reads a frozen weight's gradient, so passes/prune.ts removes whatever would compute it.
      gradient: () =>
        isFrozen ? empty("a gradient that nothing needs", shape) : view(bucket.whole("gradients"), shape, start),
    };
  }

  private bucketWithRoom(fresh: Kind, rows: number): Kind {
    const { key } = fresh;
    const open = this.open.get(key);
    if (open && open.rows + rows <= MAX_BUCKET_ROWS) return open;
    this.buckets.push(fresh);
    this.open.set(key, fresh);
    return fresh;
  }
}

/** How a matmul is to read the words of a quantized matrix. */
function asBlocks(spec: WeightSpec, height: number, dtype: QuantizedType): Omit<Tensor, "storage" | "offset"> {
  const { columns } = partOf(spec);
  return { dtype, shape: [height, BLOCK * blocksOver(columns).count], skippedColumns: columns.start % BLOCK };
}

/** The output at which each projection starts in the matrix that `Weights.declare` makes, and that matrix's height. */
export function stacked(stacks: Stacks): { starts: Map<WeightSpec, number>; height: number } {
  const starts = new Map<WeightSpec, number>();
  let height = 0;
  for (const stack of stacks) {
    for (const spec of stack) {
      starts.set(spec, height);
      const { rows, columns } = partOf(spec);
      height += roundUp((spec.shape.length === 1 ? columns : rows).count, stack.length > 1 ? 4 : 1);
    }
  }
  return { starts, height };
}

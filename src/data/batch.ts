import { NONE, range } from "../kernels/kernel.ts";
import { IGNORED_LABEL, type Sample } from "./dataset.ts";

export type Values = Uint32Array | Float32Array;

/** One step's inputs, by the names that the model asks for them. Ranks and micro-batches cut it by row. */
export interface Batch {
  /** Each is [rows, seqLength, any width], and may be cut by token too. */
  fields: Record<string, Values>;
  /** Each is [rows, any width]. */
  rowFields?: Record<string, Values>;
  /** What the summed loss is divided by. */
  targetCount: number;
}

/** A row of a dataset, and which pass over the dataset this is. Together they fix any noise that the row gets. */
export interface Visit {
  index: number;
  epoch: number;
}

/** A dataset as the trainer sees it. */
export interface Rows {
  readonly size: number;
  /** A global batch. With fewer visits than it has rows, the rest are padding. */
  batch(visits: readonly Visit[]): Promise<Batch>;
}

export function firstVisits(count: number, first = 0): Visit[] {
  return range(count).map((offset) => ({ index: first + offset, epoch: 0 }));
}

export interface CollatedTokens extends Batch {
  fields: {
    /** 0 in padding. */
    tokens: Uint32Array;
    /** The token that each position should predict, or NONE. */
    targets: Uint32Array;
    positions: Uint32Array;
    /** Which document of its row a token belongs to, or NONE in padding. */
    segments: Uint32Array;
  };
}

/** Lays out one sample a row. Shapes are static, so short samples and spare rows are padded. */
export function collate(samples: readonly Sample[], rows: number, seqLength: number): CollatedTokens {
  if (samples.length > rows) throw new RangeError(`${samples.length} samples do not fit in ${rows} rows.`);
  const size = rows * seqLength;
  const tokens = new Uint32Array(size);
  const targets = new Uint32Array(size).fill(NONE);
  const positions = new Uint32Array(size).map((_, index) => index % seqLength);
  const segments = new Uint32Array(size).fill(NONE);
  let targetCount = 0;

  for (const [row, { ids, labels }] of samples.entries()) {
    for (let position = 0; position < Math.min(ids.length, seqLength); position++) {
      const index = row * seqLength + position;
      tokens[index] = ids[position];
      segments[index] = 0;
      if (position + 1 < labels.length && labels[position + 1] !== IGNORED_LABEL) {
        targets[index] = labels[position + 1];
        targetCount++;
      }
    }
  }
  return { fields: { tokens, targets, positions, segments }, targetCount };
}

export function samplesPerRow({ packing, packSamples = 1 }: { packing: boolean; packSamples?: number }): number {
  return packing ? packSamples : 1;
}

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
  /** Chooses the masks of any dropout. */
  step?: number;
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

  for (const [row, { ids, labels, starts }] of samples.entries()) {
    const edges = new Set(starts);
    let [segment, start] = [0, 0];
    for (let at = 0; at < Math.min(ids.length, seqLength); at++) {
      if (at > 0 && edges.has(at)) [segment, start] = [segment + 1, at];
      const index = row * seqLength + at;
      tokens[index] = ids[at];
      segments[index] = segment;
      positions[index] = at - start;
      if (at + 1 < labels.length && labels[at + 1] !== IGNORED_LABEL && !edges.has(at + 1)) {
        targets[index] = labels[at + 1];
        targetCount++;
      }
    }
  }
  return { fields: { tokens, targets, positions, segments }, targetCount };
}

export function samplesPerRow({ packing, packSamples = 1 }: { packing: boolean; packSamples?: number }): number {
  return packing ? packSamples : 1;
}

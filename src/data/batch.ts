import { NONE } from "../kernels/kernel.ts";
import { IGNORED_LABEL, type Sample } from "./dataset.ts";

export interface Batch {
  /** Each is [rows, seqLength]. */
  fields: {
    /** 0 in padding. */
    tokens: Uint32Array;
    /** The token that each position should predict, or NONE. */
    targets: Uint32Array;
    positions: Uint32Array;
    /** Which document of its row a token belongs to, or NONE in padding. */
    segments: Uint32Array;
  };
  /** How many targets are not NONE. */
  targetCount: number;
}

/** Lays out one sample a row. Shapes are static, so short samples and spare rows are padded. */
export function collate(samples: readonly Sample[], rows: number, seqLength: number): Batch {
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

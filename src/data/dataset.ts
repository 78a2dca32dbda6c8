import type { Tokenizer } from "./tokenizer.ts";

/** The label of a position that the loss leaves out, as in PyTorch and transformers. */
export const IGNORED_LABEL = -100;

/** The label of a token that masking may choose as a target, anew in each epoch. */
export const UNDRAWN_LABEL = -1;

/** A decoder's has at most seqLength + 1 tokens: the last of a full sample is only ever a target. */
export interface Sample {
  ids: ArrayLike<number>;
  /** Unshifted: a decoder's position i is trained to predict `labels[i + 1]`. For other models, see Objective. */
  labels: ArrayLike<number>;
  /** Where documents begin, in a packed sample. Attention, positions and targets stop at each. */
  starts?: readonly number[];
  /** The same for the labels, where they are a text of their own. */
  labelStarts?: readonly number[];
  /** BERT's token types. */
  types?: ArrayLike<number>;
}

/** A row's tokens, before it is padded or packed into a sample. */
export interface Labelled {
  ids: Int32Array;
  labels: Int32Array;
  types?: Int32Array;
}

export interface Dataset {
  readonly size: number;
  sample(index: number): Promise<Sample>;
}

export interface OpenedData {
  train: Dataset;
  validation: Dataset;
  /** Of the tokens and labels, so that a resumed run can tell that they are the same, however the files were saved. */
  fingerprint: string;
  /** What the user should hear about, though training can go on. */
  warnings: string[];
  /** Plain facts, such as counts and the packing efficiency. */
  notes: string[];
  /** The one that was asked for, with a plain chat template added if the data needed one. */
  tokenizer: Tokenizer | undefined;
  /** Whether the data came as token ids. */
  isTokenized: boolean;
  /** A few short ones from held-out data, to show samples with. */
  prompts: string[];
  /** Whether the prompts are user turns, which go through the chat template. */
  promptsAreChat: boolean;
  /** Absent if the samples are windows of running text. */
  rows?: { longestLabels: number; hasUndrawn: boolean };
}

export function datasetOf(size: number, sampleAt: (index: number) => Sample | Promise<Sample>): Dataset {
  return {
    size,
    async sample(index: number): Promise<Sample> {
      if (Number.isInteger(index) && index >= 0 && index < size) return sampleAt(index);
      throw new RangeError(`Sample ${index} is outside a dataset of ${size}.`);
    },
  };
}

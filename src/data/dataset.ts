/** The label of a position that the loss leaves out, as in PyTorch and transformers. */
export const IGNORED_LABEL = -100;

/** At most seqLength + 1 tokens: the last of a full sample is only ever a target. */
export interface Sample {
  ids: ArrayLike<number>;
  /** As long as `ids`, and unshifted: position i is trained to predict `labels[i + 1]`. */
  labels: ArrayLike<number>;
}

export interface Dataset {
  readonly size: number;
  sample(index: number): Promise<Sample>;
}

export interface OpenedData {
  train: Dataset;
  validation: Dataset;
  /** What the user should hear about, though training can go on. */
  warnings: string[];
}

/** A dataset whose samples are at hand. */
export function datasetOf(size: number, sampleAt: (index: number) => Sample): Dataset {
  return {
    size,
    async sample(index: number): Promise<Sample> {
      if (Number.isInteger(index) && index >= 0 && index < size) return sampleAt(index);
      throw new RangeError(`Sample ${index} is outside a dataset of ${size}.`);
    },
  };
}

// Text: all the documents are one run of tokens, which is split and then cut into windows.
import { InputError } from "../../errors.ts";
import { type Dataset, datasetOf, type OpenedData } from "../dataset.ts";
import { type DataOptions, windowLengthOf } from "../options.ts";
import { usableSplit } from "../split.ts";
import type { TokenStream } from "../token-stream.ts";
import { counted } from "./findings.ts";
import { openingsOf } from "./prompts.ts";
import type { Spool } from "./spool.ts";

/** One token to read and one to predict. */
const MIN_TOKENS = 2;

export interface Streams {
  train: TokenStream;
  validation: TokenStream;
  notes: string[];
}

export type Samples = Pick<OpenedData, "train" | "validation" | "notes" | "prompts" | "rows">;

export function splitText(spool: Spool, options: DataOptions): Streams {
  const { path, split } = options;
  const length = spool.ends.at(-1) ?? 0;
  if (length < MIN_TOKENS) {
    throw new InputError(`${path} has too little text: training needs at least ${MIN_TOKENS} tokens. Add more.`);
  }
  const sizes = { minTrain: MIN_TOKENS, sampleSize: windowLengthOf(options) };
  const { trainEnd, validationEnd, hasGrown } = usableSplit(split, length, sizes);
  return {
    train: streamOf(spool, 0, trainEnd),
    validation: streamOf(spool, trainEnd, validationEnd),
    notes: [
      `${path}: ${counted(spool.ends.length, "document")}, ${counted(length, "token")}.`,
      ...(hasGrown ? [`data.split="${split}" leaves less than one window for validation, so one is held out.`] : []),
    ],
  };
}

export async function windowsOf({ train, validation, notes }: Streams, options: DataOptions): Promise<Samples> {
  const [trainSet, validationSet] = [windows(train, options), windows(validation, options)];
  const efficiency = efficiencyOf(train.length - 1, trainSet.size, strideOf(options));
  const packing = `Packing efficiency: ${efficiency}. Attention and targets stop at the edges of documents.`;
  return {
    train: trainSet,
    validation: validationSet,
    notes: options.packing ? [...notes, packing] : notes,
    prompts: await openingsOf(validation, options.tokenizer),
  };
}

/** The share of the samples' positions that are not padding. */
export function efficiencyOf(filled: number, samples: number, seqLength: number): string {
  return `${((100 * filled) / (samples * seqLength)).toFixed(1)}%`;
}

/** A decoder's neighbours share one token, so every token but the first is a target exactly once. */
function strideOf({ objective, seqLength }: DataOptions): number {
  return objective?.windowLength ?? seqLength;
}

/** The last may be short, but a lone token at the end gets no window. */
function windows(stream: TokenStream, options: DataOptions): Dataset {
  const [stride, { packing }] = [strideOf(options), options];
  return datasetOf(Math.ceil(Math.max(0, stream.length - 1) / stride), async (index) => {
    const start = index * stride;
    const count = Math.min(windowLengthOf(options), stream.length - start);
    const ids = await stream.read(start, count);
    return packing ? { ids, labels: ids, starts: await stream.documentStarts(start, count) } : { ids, labels: ids };
  });
}

function streamOf({ read, ends }: Spool, first: number, end: number): TokenStream {
  return {
    length: end - first,
    read: (start, count) => read(first + start, count),
    async documentStarts(start, count) {
      const from = first + start;
      const within = ends.subarray(countBelow(ends, from), countBelow(ends, from + count));
      return [...(from === 0 ? [0] : []), ...within].map((position) => position - from);
    },
  };
}

function countBelow(sorted: Float64Array, value: number): number {
  let [low, high] = [0, sorted.length];
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (sorted[middle] < value) low = middle + 1;
    else high = middle;
  }
  return low;
}

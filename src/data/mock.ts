import { datasetOf, type OpenedData, type Sample } from "./dataset.ts";
import { type DataOptions, windowLengthOf } from "./options.ts";
import { randomKey, uniformAt } from "./random.ts";
import { splitEnds } from "./split.ts";

/** Random data of whatever kind the model reads, for benchmarks. */
export const MOCK = "builtin:mock";

const ROWS = 2 ** 16;

export function mockTokens(options: DataOptions): OpenedData {
  const { vocab, split, tokenizer } = options;
  const sampleAt = (row: number): Sample => {
    const key = randomKey(0, "mock", "tokens", row);
    const ids = new Uint32Array(windowLengthOf(options)).map((_, at) => Math.floor(uniformAt(key, at) * vocab));
    return { ids, labels: ids };
  };
  const { trainEnd, validationEnd } = splitEnds(split, ROWS, 1);
  return {
    train: datasetOf(trainEnd, sampleAt),
    validation: datasetOf(validationEnd - trainEnd, (index) => sampleAt(trainEnd + index)),
    warnings: [],
    notes: [],
    fingerprint: MOCK,
    tokenizer,
    isTokenized: true,
    prompts: [],
    promptsAreChat: false,
  };
}

import { InputError } from "../errors.ts";
import { lineAt } from "../io/text.ts";
import { type Dataset, datasetOf, type OpenedData } from "./dataset.ts";
import type { DataOptions } from "./options.ts";
import { splitEnds } from "./split.ts";

/** One token to read and one to predict. */
const MIN_TOKENS = 2;

/** Plain text: one long run of tokens, split and then cut into windows. */
export function openTextWindows(text: string, options: DataOptions): OpenedData {
  const { path, seqLength, split } = options;
  const tokens = tokenize(text, options);
  const { trainEnd, validationEnd } = splitEnds(split, tokens.length, MIN_TOKENS);
  const looksLikeRows = /^\s*\{.*"input_ids"/.test(text);
  return {
    train: windows(tokens.subarray(0, trainEnd), seqLength),
    validation: windows(tokens.subarray(trainEnd, validationEnd), seqLength),
    warnings: looksLikeRows ? [`${path} is read as plain text. If it holds rows of tokens, name it .jsonl.`] : [],
  };
}

function tokenize(text: string, { path, vocab, tokenizer }: DataOptions): Uint32Array {
  if (!tokenizer) {
    throw new InputError(
      `${path} is text, but there is no tokenizer. Set data.tokenizer, or give a .jsonl file of "input_ids".`,
    );
  }
  const tokens = tokenizer.encode(text);
  if (tokens.length < MIN_TOKENS) {
    throw new InputError(`${path} has too little text: training needs at least ${MIN_TOKENS} tokens. Add more.`);
  }
  const outside = tokens.findIndex((token) => token >= vocab);
  if (outside >= 0) {
    const before = tokenizer.decode(tokens.subarray(0, outside));
    throw new InputError(
      `${path}, line ${lineAt(before, before.length)}: the "${tokenizer.name}" tokenizer gives token ` +
        `${tokens[outside]}, but the model's vocabulary has only ${vocab}. Raise model.vocab to ${tokenizer.vocab}.`,
    );
  }
  return tokens;
}

/** Neighbours share one token, so every token but the first is a target exactly once. The last may be short. */
function windows(tokens: Uint32Array, seqLength: number): Dataset {
  const targetCount = Math.max(0, tokens.length - 1);
  return datasetOf(Math.ceil(targetCount / seqLength), (index) => {
    const ids = tokens.subarray(index * seqLength, (index + 1) * seqLength + 1);
    return { ids, labels: ids };
  });
}

// Megatron's .bin and .idx as two streams of tokens. Neither file is ever read whole.
import { InputError } from "../../errors.ts";
import { viewOf } from "../../io/bytes.ts";
import { count as counted } from "../../io/format.ts";
import type { IntegerType } from "../../io/megatron/layout.ts";
import { findPair, namesPair } from "../../io/megatron/pair.ts";
import { BLOCK_BYTES, fingerprintOf, sampledBlocks } from "../../io/megatron/samples.ts";
import { SequenceIndex } from "../../io/megatron/sequence-index.ts";
import type { Store } from "../../io/store.ts";
import type { DataOptions } from "../options.ts";
import { splitEnds, splitShares } from "../split.ts";
import type { TokenStream } from "../token-stream.ts";

/** One token to read and one to predict. */
const MIN_TOKENS = 2;
/** Of the tokens that its share promises, the least that a split by sequences may leave to training. */
const MIN_TRAIN_FRACTION = 0.1;

export interface MegatronData {
  train: TokenStream;
  validation: TokenStream;
  /** Of the two sizes and a sample of each file's contents. */
  fingerprint: string;
  notes: string[];
}

/** Whether `path` is a .bin, a .idx, or the prefix of one. */
export function isMegatron(store: Store, path: string): Promise<boolean> {
  return namesPair(store, path);
}

export async function openMegatron(
  store: Store,
  { path, split, vocab }: Pick<DataOptions, "path" | "split" | "vocab">,
): Promise<MegatronData> {
  const pair = await findPair(store, path);
  const bin = pair.bin.path;
  const index = await SequenceIndex.open(store, pair);
  const { type, tokens, sequences } = index;
  if (tokens < MIN_TOKENS) {
    throw new InputError(`${bin} has ${tokens} token(s), but training needs at least ${MIN_TOKENS}. Add more text.`);
  }

  const read = async (start: number, count: number): Promise<Uint32Array> => {
    const bytes = await store.read(bin, { start: start * type.bytes, length: count * type.bytes });
    return decodeTokens(bytes, type, { bin, start, vocab });
  };
  // The wrong tokenizer should show now, and not some steps into the run.
  for (const { start, length } of sampledBlocks(tokens, BLOCK_BYTES / type.bytes)) await read(start, length);

  const stream = (first: number, end: number): TokenStream => {
    const place = (start: number, count: number): number => {
      if (![start, count].every((value) => Number.isInteger(value) && value >= 0) || first + start + count > end) {
        throw new RangeError(`Cannot read ${count} tokens at ${start} from a part of ${bin} that has ${end - first}.`);
      }
      return first + start;
    };
    return {
      length: end - first,
      read: async (start, count) => read(place(start, count), count),
      async documentStarts(start, count): Promise<number[]> {
        const from = place(start, count);
        return (await index.documentStarts(from, from + count)).map((position) => position - from);
      },
    };
  };

  const bySequences = await splitBySequences(index, split);
  const { trainEnd, validationEnd } = bySequences ?? splitEnds(split, tokens, MIN_TOKENS);
  const note = `${bin} has too few sequences (${counted(sequences)}) for data.split=${split}, so it is split by tokens.`;
  return {
    train: stream(0, trainEnd),
    validation: stream(trainEnd, validationEnd),
    fingerprint: await fingerprintOf(store, pair),
    notes: bySequences ? [] : [note],
  };
}

/** Megatron's split, as positions of tokens. Undefined if it would starve training or leave validation empty. */
async function splitBySequences(
  index: SequenceIndex,
  split: string,
): Promise<ReturnType<typeof splitEnds> | undefined> {
  const ends = splitEnds(split, index.sequences, 0);
  const [trainEnd, validationEnd] = [await index.startOf(ends.trainEnd), await index.startOf(ends.validationEnd)];
  const [train, validation] = splitShares(split) ?? [1, 0];
  if (trainEnd < Math.max(MIN_TOKENS, MIN_TRAIN_FRACTION * train * index.tokens)) return undefined;
  if (validation > 0 && validationEnd - trainEnd < MIN_TOKENS) return undefined;
  return { trainEnd, validationEnd };
}

function decodeTokens(
  bytes: Uint8Array,
  type: IntegerType,
  { bin, start, vocab }: { bin: string; start: number; vocab: number },
): Uint32Array {
  const view = viewOf(bytes);
  const tokens = new Uint32Array(bytes.length / type.bytes);
  for (let at = 0; at < tokens.length; at++) {
    const token = type.get(view, at * type.bytes);
    tokens[at] = token;
    if (token >= 0 && token < vocab) continue;
    const found = `${bin}, position ${start + at} (byte ${(start + at) * type.bytes}): found the token ${token}`;
    throw new InputError(
      token < 0
        ? `${found}, but none is negative. Copy the file again, or tokenize the text again.`
        : `${found}, but the model's vocabulary has only ${vocab}. Set data.tokenizer to the tokenizer that made ` +
            "the file, or model.vocab to the size of its vocabulary.",
    );
  }
  return tokens;
}

/** How a model of text gets its tokenizer, its vocabulary and its samples. */
import { z } from "zod";
import { collate, type Rows } from "../data/batch.ts";
import { DEFAULT_CORPUS } from "../data/corpus.ts";
import type { Dataset, OpenedData } from "../data/dataset.ts";
import type { Objective } from "../data/options.ts";
import { showNextTokens } from "../data/show-example.ts";
import { byteTokenizer, type Tokenizer } from "../data/tokenizer.ts";
import { openTokenizer, withSpecialTokens } from "../data/tokenizers/open.ts";
import { InputError } from "../errors.ts";
import { flag, text, whole } from "../fields.ts";
import type { DecoderConfig } from "./decoder/config.ts";
import type { DataRequest, FamilyData, TrainingData } from "./family.ts";

export const NO_TOKENIZER = "none";
const VOCABULARY = "tokenizer.json";

export const tokenFields = z.object({
  path: text("the path of a file or a folder of text").default(DEFAULT_CORPUS),
  tokenizer: text("bytes, none, or a tokenizer's file, folder or hf:// name").default(byteTokenizer.name),
  columns: z.preprocess(String, z.string()).optional(),
  seqLength: whole(1, 2 ** 20).default(64),
  packing: flag.default(false),
});

export const tokenData: FamilyData<DecoderConfig> = {
  fields: tokenFields,

  isSettled: (isGiven) => isGiven("model.vocab") || !isGiven("data.tokenizer"),

  async open(request) {
    const { data } = request;
    const { opened, common } = await openTokens(request);
    if (common.tokenizer?.chat && !opened.promptsAreChat && !opened.isTokenized) {
      opened.notes.push(
        "The model has a chat template and this data is not chat, so give generate --raw to continue a text.",
      );
    }

    const rowsOf = (dataset: Dataset): Rows => ({
      size: dataset.size,
      async batch(visits) {
        const samples = await Promise.all(visits.map(({ index }) => dataset.sample(index)));
        return collate(samples, data.globalBatch, data.seqLength);
      },
    });
    return {
      ...common,
      train: rowsOf(opened.train),
      validation: rowsOf(opened.validation),
      showExample: async () => showNextTokens(await opened.train.sample(0), common.tokenizer),
      prompts: opened.prompts.map((prompt) => ({ prompt, raw: !opened.promptsAreChat })),
    };
  },
};

type TokenRequest = DataRequest<{ vocab: number }>;

/** What a model that is no decoder asks of its tokenizer and its data. */
interface Needs {
  /** The tokenizer is given those that it lacks, if the vocabulary has room for them. */
  specialsFor(tokenizer: Tokenizer): string[];
  objectiveFor(tokenizer: Tokenizer | undefined): Objective;
}

export interface OpenedTokens {
  opened: OpenedData;
  vocab: number;
  /** All that does not depend on how samples become batches. */
  common: Omit<TrainingData, "train" | "validation">;
}

/** Chooses the tokenizer, settles the vocabulary, and opens the data, for any model of text. */
export async function openTokens(request: TokenRequest, needs?: Needs): Promise<OpenedTokens> {
  const { store, model, data, origin, files, isGiven } = request;
  const named = await chooseTokenizer(request);
  const grown = named && needs ? await withSpecialTokens(named, needs.specialsFor(named)) : named;
  const vocab = isGiven("model.vocab") ? model.vocab : (grown?.vocab ?? model.vocab);
  const chosen = grown && grown.vocab <= vocab ? grown : named;
  const { openData } = await import("../data/open.ts"); // Ranks load this family too, and read no files.
  const opened = await openData(store, {
    ...files,
    ...data,
    vocab,
    tokenizer: chosen,
    objective: needs?.objectiveFor(chosen),
  });
  const { fingerprint, notes, warnings, isTokenized } = opened;

  const isGuess = !isGiven("data.tokenizer") && !request.tokenizer;
  // Ids that come ready made could mean anything, unless there are exactly as many as the byte tokenizer has.
  const tokenizer = isGuess && isTokenized && (origin || vocab !== grown?.vocab) ? undefined : opened.tokenizer;
  if (isGuess && !isTokenized && origin) warnings.push("The model has no tokenizer, so the text is taken as bytes.");
  if (chosen && named !== request.tokenizer) warnings.push(...warnOfOtherTokens(chosen, request));

  const settled = { model: { vocab }, data: { tokenizer: tokenizer?.name ?? NO_TOKENIZER } };
  return { opened, vocab, common: { fingerprint, notes, warnings, tokenizer, settled } };
}

export function warnOfOtherTokens(chosen: Tokenizer, { origin, tokenizer: learnt }: TokenRequest): string[] {
  if (!origin || !learnt || chosen.files[VOCABULARY] === learnt.files[VOCABULARY]) return [];
  return [`The model learnt the tokens of ${learnt.name}, and those of ${chosen.name} differ.`];
}

/** For an objective that needs `count` more special tokens than the vocabulary can hold. */
export function noRoomFor(
  what: string,
  count: number,
  { name, vocab }: Tokenizer,
  { model, origin }: TokenRequest,
): InputError {
  const fix = origin
    ? 'Set data.tokenizer to one that fits the model, or give rows of "input_ids" and "labels".'
    : `Raise model.vocab to ${vocab + count}, or leave it out.`;
  return new InputError(
    `This data needs ${what}, and the model's vocabulary of ${model.vocab} has no room for that beside the ${vocab} tokens of ${name}. ${fix}`,
    origin ? "data.tokenizer" : "model.vocab",
  );
}

/** A checkpoint carries its own, so a run goes on even if the original is gone. */
export async function chooseTokenizer({
  store,
  data,
  tokenizer,
  isGiven,
}: TokenRequest): Promise<Tokenizer | undefined> {
  const name = String(data.tokenizer);
  if (tokenizer && (!isGiven("data.tokenizer") || name === tokenizer.name)) return tokenizer;
  if (name === NO_TOKENIZER) return undefined;

  return openTokenizer(store, name);
}

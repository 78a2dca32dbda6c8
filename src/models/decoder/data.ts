import { z } from "zod";
import { collate, type Rows } from "../../data/batch.ts";
import { DEFAULT_CORPUS } from "../../data/corpus.ts";
import type { Dataset } from "../../data/dataset.ts";
import { byteTokenizer, type Tokenizer } from "../../data/tokenizer.ts";
import { openTokenizer } from "../../data/tokenizers/open.ts";
import { flag, text, whole } from "../../fields.ts";
import type { DataRequest, FamilyData } from "../family.ts";
import type { DecoderConfig } from "./config.ts";

const NO_TOKENIZER = "none";
const VOCABULARY = "tokenizer.json";

export const tokenData: FamilyData<DecoderConfig> = {
  fields: z.object({
    path: text("the path of a file or a folder of text").default(DEFAULT_CORPUS),
    tokenizer: text("bytes, none, or a tokenizer's file, folder or hf:// name").default(byteTokenizer.name),
    seqLength: whole(1, 2 ** 20).default(64),
    packing: flag.default(false),
  }),

  isSettled: (isGiven) => isGiven("model.vocab") || !isGiven("data.tokenizer"),

  async open(request) {
    const { store, model, data, origin, files, isGiven } = request;
    const chosen = await chooseTokenizer(request);
    const vocab = isGiven("model.vocab") ? model.vocab : (chosen?.vocab ?? model.vocab);
    const { openData } = await import("../../data/open.ts"); // Ranks load this family too, and read no files.
    const opened = await openData(store, { ...files, ...data, vocab, tokenizer: chosen });
    const { fingerprint, notes, warnings, isTokenized } = opened;

    const isGuess = !isGiven("data.tokenizer") && !request.tokenizer;
    // Ids that come ready made could mean anything, unless there are exactly as many as there are bytes.
    const tokenizer =
      isGuess && isTokenized && (origin || vocab !== byteTokenizer.vocab) ? undefined : opened.tokenizer;
    if (isGuess && !isTokenized && origin) warnings.push("The model has no tokenizer, so the text is taken as bytes.");

    if (origin && chosen && request.tokenizer && chosen.files[VOCABULARY] !== request.tokenizer.files[VOCABULARY]) {
      warnings.push(`The model learnt the tokens of ${request.tokenizer.name}, and those of ${chosen.name} differ.`);
    }
    if (tokenizer?.chat && !opened.promptsAreChat && !isTokenized) {
      notes.push("The model has a chat template and this data is not chat, so give generate --raw to continue a text.");
    }

    const rowsOf = (dataset: Dataset): Rows => ({
      size: dataset.size,
      async batch(visits) {
        const samples = await Promise.all(visits.map(({ index }) => dataset.sample(index)));
        return collate(samples, data.globalBatch, data.seqLength);
      },
    });
    return {
      train: rowsOf(opened.train),
      validation: rowsOf(opened.validation),
      fingerprint,
      notes,
      warnings,
      tokenizer,
      prompts: opened.prompts.map((prompt) => ({ prompt, raw: !opened.promptsAreChat })),
      settled: { model: { vocab }, data: { tokenizer: tokenizer?.name ?? NO_TOKENIZER } },
    };
  },
};

/** A checkpoint carries its own, so a run goes on even if the original is gone. */
async function chooseTokenizer({
  store,
  data,
  tokenizer,
  isGiven,
}: DataRequest<DecoderConfig>): Promise<Tokenizer | undefined> {
  const name = String(data.tokenizer);
  if (tokenizer && (!isGiven("data.tokenizer") || name === tokenizer.name)) return tokenizer;
  if (name === NO_TOKENIZER) return undefined;

  return openTokenizer(store, name);
}

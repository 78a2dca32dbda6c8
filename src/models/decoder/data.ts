import { z } from "zod";
import { collate, type Rows } from "../../data/batch.ts";
import { DEFAULT_CORPUS } from "../../data/corpus.ts";
import type { Dataset } from "../../data/dataset.ts";
import { isTokenized, openData } from "../../data/open.ts";
import { byteTokenizer, tokenizerNamed } from "../../data/tokenizer.ts";
import { flag, oneOf, text, whole } from "../../fields.ts";
import type { DataRequest, FamilyData } from "../family.ts";
import type { DecoderConfig } from "./config.ts";

export const tokenData: FamilyData<DecoderConfig> = {
  fields: z.object({
    path: text("the path of a text or JSONL file").default(DEFAULT_CORPUS),
    tokenizer: oneOf("bytes", "none").default("bytes"),
    seqLength: whole(1, 2 ** 20).default(64),
    packing: flag.refine((packs) => !packs, { error: "false, since rows cannot be packed yet" }).default(false),
  }),

  async open(request) {
    const { store, model, data, isGiven } = request;
    const notes: string[] = [];
    const tokenizer = isGiven("data.tokenizer") ? data.tokenizer : defaultTokenizer(request, notes);
    const opened = await openData(store, { ...data, vocab: model.vocab, tokenizer: tokenizerNamed(tokenizer) });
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
      fingerprint: opened.fingerprint,
      warnings: [...notes, ...opened.warnings],
      settled: { data: { tokenizer } },
    };
  },
};

function defaultTokenizer({ data, model, origin }: DataRequest<DecoderConfig>, warnings: string[]): unknown {
  // Ids that come ready made could mean anything, unless there are exactly as many as there are bytes.
  if (isTokenized(data.path)) return origin?.tokenizer ?? (model.vocab === byteTokenizer.vocab ? "bytes" : "none");
  if (origin?.tokenizer === "none") {
    warnings.push("The model has no tokenizer that Shardlab can read, so the text is taken as bytes.");
  }
  return "bytes";
}

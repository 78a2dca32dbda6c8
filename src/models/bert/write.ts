import { collateMasked, maskTokenOf } from "../../data/objectives/masking.ts";
import { InputError } from "../../errors.ts";

import { checkPrompt, paddedLength, type WriteRequest, type Writer } from "../writing.ts";
import type { BertConfig } from "./config.ts";

/** The whole text again. One pass fills every mask, so no choice knows of another. */
export async function* fillMasks(
  writer: Writer,
  { config, tokenizer, prompt }: WriteRequest<BertConfig>,
): AsyncIterable<string> {
  const { prefix, suffix } = tokenizer;
  const mask = maskTokenOf(tokenizer);
  const maskId = tokenizer.idOf(mask);
  if (maskId === undefined) {
    throw new InputError(
      `The tokenizer ${tokenizer.name} has no ${mask}, so there is nothing to fill in. Train with one that has.`,
    );
  }
  const ids = [...prefix, ...tokenizer.encode(prompt), ...suffix];
  const places = [...ids.keys()].filter((place) => ids[place] === maskId);
  if (places.length === 0) {
    throw new InputError(
      `The prompt has no ${mask}, and a BERT only fills those in. Give one such as "It was ${mask} night."`,
    );
  }
  if (ids.length > config.maxPositions) {
    throw new InputError(
      `The prompt is ${ids.length} tokens, and this BERT has ${config.maxPositions} positions. Shorten it.`,
    );
  }
  checkPrompt(ids, config.vocab);

  const length = Math.min(paddedLength(ids.length), config.maxPositions);
  const chosen = await writer.choose(collateMasked([{ ids, labels: [] }], 1, length), length, places);
  for (const [index, place] of places.entries()) ids[place] = chosen[index];
  yield tokenizer.decode(ids.slice(prefix.length, ids.length - suffix.length));
}

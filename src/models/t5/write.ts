import { sourceFrame } from "../../data/objectives/frame.ts";
import { sourceFields } from "../../data/objectives/pairs.ts";

import { checkPrompt, paddedLength, type WriteRequest, type Writer } from "../writing.ts";
import type { T5Config } from "./config.ts";

/** The encoder reads the prompt, and the decoder writes its target, sentinels and all. */
export async function* answerSource(
  writer: Writer,
  { config, tokenizer, prompt }: WriteRequest<T5Config>,
): AsyncIterable<string> {
  const text = [...tokenizer.encode(prompt)];
  checkPrompt(text, config.vocab);
  const { prefix, suffix } = sourceFrame(tokenizer);
  const ids = [...prefix, ...text, ...suffix];
  const length = paddedLength(ids.length);
  const side = { length, fields: sourceFields([{ ids }], 1, length) };

  // After the start token, the first word would be decoded with a space that is no part of the text.
  let hasStraySpace = tokenizer.decode([config.startId, ...tokenizer.encode("a")]).endsWith(" a");
  for await (const piece of writer.continue({ tokens: [config.startId], side })) {
    yield hasStraySpace ? piece.replace(/^ /, "") : piece;
    hasStraySpace &&= piece === "";
  }
}

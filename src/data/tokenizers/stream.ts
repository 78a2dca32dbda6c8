import type { Tokenizer } from "../tokenizer.ts";

/** Enough earlier tokens to hold a whole character, and to show that a word's space is not the text's first. */
const CONTEXT = 8;
/** What a decoder makes of a character whose last bytes have not come. */
const UNFINISHED = "\ufffd";

export interface StreamDecoder {
  /** The text that this token completes, which may be none. */
  push(token: number): string;
  /** Whatever was still held back. */
  end(): string;
}

/** Decodes the tokens that follow a prompt as they come. The pieces add up to what decoding them all would add. */
export function streamDecoder(tokenizer: Pick<Tokenizer, "decode">, promptTokens: ArrayLike<number>): StreamDecoder {
  let recent = Array.from(promptTokens).slice(-CONTEXT);
  let shown = tokenizer.decode(recent);

  function advanceTo(text: string): string {
    // Only a prompt that stops inside a character can differ from the text that continues it.
    const piece = text.slice(text.startsWith(shown) ? shown.length : shown.length - 1);
    shown = text;
    return piece;
  }

  return {
    push(token) {
      recent.push(token);
      const text = tokenizer.decode(recent);
      if (text.endsWith(UNFINISHED)) return text.length > shown.length ? advanceTo(text.slice(0, -1)) : "";
      const piece = advanceTo(text);
      const context = tokenizer.decode(recent.slice(-CONTEXT));
      if (context !== "") [recent, shown] = [recent.slice(-CONTEXT), context];
      return piece;
    },
    end: () => advanceTo(tokenizer.decode(recent)),
  };
}

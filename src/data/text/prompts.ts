// Prompts for the samples that a run shows as it trains.

import type { Example } from "../rows/example.ts";
import type { TokenStream } from "../token-stream.ts";
import type { Tokenizer } from "../tokenizer.ts";

export const MAX_PROMPTS = 3;
/** In characters. A question that is cut short is another question, so longer ones are passed over. */
const MAX_QUESTION_LENGTH = 400;
const OPENING_LENGTH = 32;
/** How many tokens are searched for the starts of documents or lines. */
const SEARCHED_TOKENS = 8192;

export function shortPromptOf(example: Example): string | undefined {
  const asked = example.kind === "chat" ? example.messages.find(({ role }) => role === "user")?.content : undefined;
  const prompt = example.kind === "pair" ? example.prompt : asked;
  return prompt?.trim() && prompt.length <= MAX_QUESTION_LENGTH ? prompt : undefined;
}

/** The first words of some documents; or of some sentences, if the stream is the middle of one document. */
export async function openingsOf(stream: TokenStream, tokenizer: Tokenizer | undefined): Promise<string[]> {
  const count = Math.min(stream.length, SEARCHED_TOKENS);
  if (!tokenizer || count === 0) return [];
  const [tokens, starts] = await Promise.all([stream.read(0, count), stream.documentStarts(0, count)]);
  if (tokens.some((token) => token >= tokenizer.vocab)) return [];
  const isText = (token: number): boolean => !tokenizer.prefix.includes(token) && !tokenizer.stops.includes(token);
  const textOf = (start: number, end?: number): string => {
    const own = tokens.subarray(start, end).filter(isText);
    return own.length > 0 ? tokenizer.decode(own) : "";
  };
  const texts =
    starts.length > 0
      ? starts.slice(0, MAX_PROMPTS).map((start, index) => textOf(start, starts[index + 1]))
      : textOf(0)
          .split(/\n\n+|(?<=[.!?。])\s+/)
          .slice(1);
  const openings = [...new Set(texts.map(openingOf).filter((text) => text !== ""))];
  // A word or two could go on to anything, so those come last.
  const isShort = (text: string): number => Number(text.length < OPENING_LENGTH / 4);
  return openings.sort((a, b) => isShort(a) - isShort(b)).slice(0, MAX_PROMPTS);
}

function openingOf(text: string): string {
  const [line] = text.trim().split("\n", 1);
  const characters = [...line.slice(0, 4 * OPENING_LENGTH)];
  const start = characters.slice(0, OPENING_LENGTH).join("");
  return characters.length > OPENING_LENGTH ? start.replace(/\s+\S*$/, "") : start;
}

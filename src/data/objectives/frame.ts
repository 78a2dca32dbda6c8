// The special tokens that go around an encoder's text.
import type { Tokenizer } from "../tokenizer.ts";

export type Frame = Pick<Tokenizer, "prefix" | "suffix">;

/** A source always has an end: the tokenizer's own, or else its stop. */
export function sourceFrame({ prefix, suffix, stops }: Pick<Tokenizer, "prefix" | "suffix" | "stops">): Frame {
  return { prefix, suffix: suffix.length > 0 ? suffix : stops.slice(0, 1) };
}

export function frameLength({ prefix, suffix }: Frame): number {
  return prefix.length + suffix.length;
}

// Text as its UTF-8 bytes, with any special tokens after them. It needs no library.
import type { Codec } from "./types.ts";

export const BYTES = 256;
const END = 0;
/** UTF-8 never uses this byte, so it decodes as "�". */
const INVALID_BYTE = 0xff;

/** ASCII stands for itself, and all else is named as SentencePiece names it. */
export function byteName(byte: number): string {
  return byte < 0x80 ? String.fromCharCode(byte) : `<0x${byte.toString(16).toUpperCase()}>`;
}

/** GPT-2 gives every byte a printable character: itself if it is one, and otherwise the next from U+0100. */
export const BYTE_LETTERS: string[] = [];
for (let byte = 0, spare = 0x100; byte < BYTES; byte++) {
  const isPrintable = (byte > 0x20 && byte < 0x7f) || (byte > 0xa0 && byte !== 0xad);
  BYTE_LETTERS.push(String.fromCharCode(isPrintable ? byte : spare++));
}

/** `added` take the ids from 256 on. */
export function byteCodec(added: readonly string[] = []): Codec {
  const names = [...Array.from({ length: BYTES }, (_, byte) => byteName(byte)), ...added];
  const ids = new Map(names.map((name, id) => [name, id]));
  const utf8 = new TextEncoder();
  // Of two that start at one place, the longer wins.
  const escaped = added
    .toSorted((a, b) => b.length - a.length)
    .map((token) => token.replace(/[$(-+.?[-^{-}]/g, "\\$&"));
  const anyAdded = new RegExp(`(${escaped.join("|")})`);
  return {
    vocab: names.length,
    prefix: [],
    suffix: [],
    specials: [END, ...added.map((_, index) => BYTES + index)],
    idOf: (token) => ids.get(token),
    encode(text) {
      const parts = added.length > 0 ? text.split(anyAdded) : [text]; // text, token, text, …
      if (parts.length === 1) return new Uint32Array(utf8.encode(text));
      return new Uint32Array(parts.flatMap((part, at) => (at % 2 ? names.lastIndexOf(part) : [...utf8.encode(part)])));
    },
    decode(tokens) {
      // A model with a larger vocabulary can produce tokens that have no text.
      const bytes = Array.from(tokens).flatMap((token) =>
        token >= BYTES && token < names.length ? [...utf8.encode(names[token])] : Math.min(token, INVALID_BYTE),
      );
      return new TextDecoder("utf-8", { ignoreBOM: true }).decode(new Uint8Array(bytes));
    },
  };
}

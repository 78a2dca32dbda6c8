// Tokenizes a text of any length a piece at a time, with the result that tokenizing it whole would give.
import type { Tokenizer } from "../tokenizer.ts";

const PIECE_LENGTH = 2 ** 16;
/** How many characters on each side of a cut are taken to affect the tokens there. */
const CONTEXT = 64;
/** Where tokenizers tend to split anyway, the likeliest first: at a line's start, before a word, before punctuation. */
const EDGES = [/(?<=\S\n)(?=\S)/gu, /(?<=\S)(?= \S)/gu, /(?<=[\p{L}\p{N}])(?=[\p{P}\n])/gu, /(?:)/gu];
/** How far back from a piece's end a cut is sought, and how many of each kind are tried. */
const REACH = 2048;
const TRIES = 32;

/** The cuts follow from the text alone, not from the pieces in which it arrives. */
export async function* encodeText(
  pieces: AsyncIterable<string> | Iterable<string>,
  tokenizer: Pick<Tokenizer, "encode">,
  pieceLength = PIECE_LENGTH,
): AsyncGenerator<{ text: string; tokens: Uint32Array; isLast: boolean }> {
  /** Some tokenizers put a space before any text. Led in by what came before it, a piece does not get one. */
  const encodeAfter = (before: string, text: string): Uint32Array | undefined => {
    if (before === "") return tokenizer.encode(text);
    const [lead, both] = [tokenizer.encode(before), tokenizer.encode(before + text)];
    return commonLength(lead, both) === lead.length ? both.subarray(lead.length) : undefined;
  };
  const cutIn = (text: string): number => {
    const from = whole(text, Math.max(0, pieceLength - REACH));
    const stretch = text.slice(from, whole(text, pieceLength));
    for (const edge of EDGES) {
      const cuts = [...stretch.matchAll(edge)].map(({ index }) => from + index).filter((cut) => cut > 0);
      const isClean = (cut: number): boolean =>
        encodeAfter(tailOf(text.slice(0, cut)), text.slice(cut, whole(text, cut + CONTEXT))) !== undefined;
      const clean = cuts.slice(-TRIES).findLast(isClean);
      if (clean) return clean;
    }
    return from + stretch.length;
  };

  let [before, held] = ["", ""];
  const encode = (text: string): Uint32Array => encodeAfter(before, text) ?? tokenizer.encode(text);
  for await (const piece of pieces) {
    held += piece;
    while (held.length > pieceLength + CONTEXT) {
      const text = held.slice(0, cutIn(held));
      yield { text, tokens: encode(text), isLast: false };
      [before, held] = [tailOf(text), held.slice(text.length)];
    }
  }
  yield { text: held, tokens: encode(held), isLast: true };
}

/** How many items at the start of both are the same. */
export function commonLength<Item>(a: ArrayLike<Item>, b: ArrayLike<Item>): number {
  let length = 0;
  while (length < a.length && length < b.length && a[length] === b[length]) length++;
  return length;
}

function tailOf(text: string): string {
  return text.slice(whole(text, Math.max(0, text.length - CONTEXT)));
}

/** The offset, moved back if it is between the halves of a surrogate pair. */
function whole(text: string, offset: number): number {
  return (text.codePointAt(offset - 1) ?? 0) > 0xffff ? offset - 1 : offset;
}

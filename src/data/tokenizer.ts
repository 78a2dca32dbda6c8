export interface Tokenizer {
  readonly name: string;
  /** Every token is below this. */
  readonly vocab: number;
  encode(text: string): Uint32Array;
  decode(tokens: ArrayLike<number>): string;
}

/** UTF-8 never uses this byte, so it decodes as "�". */
const INVALID_BYTE = 0xff;

/** By the name that data.tokenizer gives. */
export function tokenizerNamed(name: unknown): Tokenizer | undefined {
  return name === byteTokenizer.name ? byteTokenizer : undefined;
}

/** One token for each byte of UTF-8: nothing to download, and no text it cannot encode. */
export const byteTokenizer: Tokenizer = {
  name: "bytes",
  vocab: 256,
  encode: (text: string): Uint32Array => new Uint32Array(new TextEncoder().encode(text)),
  decode(tokens: ArrayLike<number>): string {
    // A model with a larger vocabulary can produce tokens that are not bytes.
    const bytes = Uint8Array.from(tokens, (token) => Math.min(token, INVALID_BYTE));
    return new TextDecoder("utf-8", { ignoreBOM: true }).decode(bytes);
  },
};

import { byteFiles } from "./tokenizers/files.ts";

export interface Message {
  role: string;
  content: string;
}

export interface Tokenizer {
  /** As data.tokenizer gives it. */
  readonly name: string;
  /** Every token is below this. */
  readonly vocab: number;
  /** What goes before a document, such as Llama's <s>. A chat template writes its own. */
  readonly prefix: readonly number[];
  /** Generation ends at any of these. The first is the one that ends a document. */
  readonly stops: readonly number[];
  /** The text's own tokens, with none added. */
  encode(text: string): Uint32Array;
  decode(tokens: ArrayLike<number>): string;
  /** The chat template, if there is one. `awaitsAnswer` adds the start of the assistant's next turn. */
  readonly chat?: (messages: readonly Message[], awaitsAnswer: boolean) => string;
  /** The files from which transformers loads it, by name. They define it, so they also tell one from another. */
  readonly files: Readonly<Record<string, string>>;
}

/** UTF-8 never uses this byte, so it decodes as "�". */
const INVALID_BYTE = 0xff;

/** One token for each byte of UTF-8: nothing to download, and no text it cannot encode. */
export const byteTokenizer: Tokenizer = {
  name: "bytes",
  vocab: 256,
  prefix: [],
  stops: [0],
  files: byteFiles(),
  encode: (text: string): Uint32Array => new Uint32Array(new TextEncoder().encode(text)),
  decode(tokens: ArrayLike<number>): string {
    // A model with a larger vocabulary can produce tokens that are not bytes.
    const bytes = Uint8Array.from(tokens, (token) => Math.min(token, INVALID_BYTE));
    return new TextDecoder("utf-8", { ignoreBOM: true }).decode(bytes);
  },
};

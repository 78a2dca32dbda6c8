import { byteCodec } from "./tokenizers/bytes.ts";
import { byteFiles } from "./tokenizers/files.ts";

export interface Message {
  role: string;
  content: string;
  /** Such as `tool_calls` or `reasoning_content`. A template is handed the whole message. */
  [key: string]: unknown;
}

export type Span = [start: number, end: number];

export interface ChatTemplate {
  /** `awaitsAnswer` adds the start of the assistant's next turn. `variables` are such as `tools`. */
  (messages: readonly Message[], awaitsAnswer: boolean, variables?: Record<string, unknown>): string;
  /** Also gives the characters that each `{% generation %}` block wrote. */
  withSpans?(messages: readonly Message[], variables: Record<string, unknown>): { text: string; spans: Span[] };
  /** Whether its source has this name in it. If not, it cannot read a key or a variable of that name. */
  mentions?(name: string): boolean;
}

export interface Tokenizer {
  /** As data.tokenizer gives it. */
  readonly name: string;
  /** Every token is below this. */
  readonly vocab: number;
  /** What goes before a document, such as Llama's <s>. A chat template writes its own. */
  readonly prefix: readonly number[];
  /** What an encoder finds after its text, such as BERT's [SEP] or T5's </s>. */
  readonly suffix: readonly number[];
  /** The tokens that mark something, and are not text. */
  readonly specials: readonly number[];
  /** Generation ends at any of these. The first is the one that ends a document. */
  readonly stops: readonly number[];
  /** The id of an added token, or of a whole entry of the vocabulary. */
  idOf(token: string): number | undefined;
  /** The text's own tokens, with none added. */
  encode(text: string): Uint32Array;
  decode(tokens: ArrayLike<number>): string;
  /** The chat template, if there is one. */
  readonly chat?: ChatTemplate;
  /** The files from which transformers loads it, by name. They define it, so they also tell one from another. */
  readonly files: Readonly<Record<string, string>>;
}

/** The part of a tokenizer that tokenizer.json alone decides. */
export type Codec = Omit<Tokenizer, "name" | "stops" | "chat" | "files">;

/** One token for each byte of UTF-8: nothing to download, and no text it cannot encode. */
export const byteTokenizer: Tokenizer = { ...byteCodec(), name: "bytes", stops: [0], files: byteFiles() };

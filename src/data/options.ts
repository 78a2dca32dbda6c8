import type { Tokenizer } from "./tokenizer.ts";

export interface DataOptions {
  /** A file, or DEFAULT_CORPUS. */
  path: string;
  seqLength: number;
  /** The train, validation and test shares, such as "99,1,0". */
  split: string;
  /** The model's vocabulary: every token must be below it. */
  vocab: number;
  /** Only text needs one. */
  tokenizer: Tokenizer | undefined;
}

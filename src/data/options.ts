import type { FileOptions } from "../io/host.ts";
import type { Tokenizer } from "./tokenizer.ts";

export interface DataOptions extends Pick<FileOptions, "cache" | "onProgress"> {
  /** A file, a folder, the prefix of Megatron's files, or a builtin: name. */
  path: string;
  seqLength: number;
  /** The train, validation and test shares, such as "99,1,0". */
  split: string;
  /** Whether documents that share a sample are kept from seeing each other. Rows share one only then. */
  packing: boolean;
  /** The model's vocabulary: every token must be below it. */
  vocab: number;
  /** Token ids need none. */
  tokenizer: Tokenizer | undefined;
}

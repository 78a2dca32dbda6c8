/** A run of token ids, possibly far larger than memory, that is read by range. */
export interface TokenStream {
  /** The number of tokens. */
  length: number;
  /** The `count` tokens from position `start` on. */
  read(start: number, count: number): Promise<Uint32Array>;
  /** The offsets from `start`, ascending, at which a document begins within those `count` tokens. */
  documentStarts(start: number, count: number): Promise<number[]>;
}

// XXH64, the checksum of Zstandard's frames, which fzstd passes over.
import { concatenate, viewOf } from "./bytes.ts";

const PRIME_1 = 0x9e3779b185ebca87n;
const PRIME_2 = 0xc2b2ae3d27d4eb4fn;
const PRIME_3 = 0x165667b19e3779f9n;
const PRIME_4 = 0x85ebca77c2b2ae63n;
const PRIME_5 = 0x27d4eb2f165667c5n;
const STRIPE_BYTES = 32;

const wrap = (value: bigint): bigint => BigInt.asUintN(64, value);
const rotate = (value: bigint, bits: bigint): bigint => wrap(value << bits) | (wrap(value) >> (64n - bits));

/** This is the hot loop. Written out with constant shifts, it compiles to plain 64-bit arithmetic. */
function round(lane: bigint, word: bigint): bigint {
  const sum = BigInt.asUintN(64, lane + word * PRIME_2);
  return BigInt.asUintN(64, ((sum << 31n) | (sum >> 33n)) * PRIME_1);
}

export class Xxh64 {
  readonly #lanes = BigUint64Array.of(PRIME_1 + PRIME_2, PRIME_2, 0n, -PRIME_1);
  #tail: Uint8Array = new Uint8Array();
  #length = 0;

  update(chunk: Uint8Array): void {
    const bytes = concatenate([this.#tail, chunk]);
    const end = bytes.length - (bytes.length % STRIPE_BYTES);
    const words = new BigUint64Array(bytes.buffer, 0, end / 8);
    const lanes = this.#lanes;
    for (let at = 0; at < words.length; at++) lanes[at % 4] = round(lanes[at % 4], words[at]);
    this.#tail = bytes.subarray(end);
    this.#length += chunk.length;
  }

  /** The low 32 bits of the hash, which are all that a frame keeps. */
  checksum(): number {
    let hash = PRIME_5;
    if (this.#length >= STRIPE_BYTES) {
      const [a, b, c, d] = this.#lanes;
      hash = rotate(a, 1n) + rotate(b, 7n) + rotate(c, 12n) + rotate(d, 18n);
      for (const lane of this.#lanes) hash = (hash ^ round(0n, lane)) * PRIME_1 + PRIME_4;
    }
    hash += BigInt(this.#length);
    const tail = viewOf(this.#tail);
    let at = 0;
    for (; at + 8 <= tail.byteLength; at += 8) {
      hash = rotate(hash ^ round(0n, tail.getBigUint64(at, true)), 27n) * PRIME_1 + PRIME_4;
    }
    for (; at + 4 <= tail.byteLength; at += 4) {
      hash = rotate(hash ^ (BigInt(tail.getUint32(at, true)) * PRIME_1), 23n) * PRIME_2 + PRIME_3;
    }
    for (; at < tail.byteLength; at++) hash = rotate(hash ^ (BigInt(tail.getUint8(at)) * PRIME_5), 11n) * PRIME_1;
    hash = wrap(hash);
    hash = wrap((hash ^ (hash >> 33n)) * PRIME_2);
    hash = wrap((hash ^ (hash >> 29n)) * PRIME_3);
    return Number(BigInt.asUintN(32, hash ^ (hash >> 32n)));
  }
}

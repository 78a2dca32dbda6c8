import { readFileSync } from "node:fs";
import fc from "fast-check";

export function fixture(path: string): Uint8Array<ArrayBuffer> {
  return new Uint8Array(readFileSync(new URL(`../fixtures/${path}`, import.meta.url)));
}

/** The bytes with a few of them replaced. */
export function mutated(bytes: Uint8Array): fc.Arbitrary<Uint8Array> {
  const edit = fc.tuple(fc.nat(bytes.length - 1), fc.nat(255));
  return fc.array(edit, { minLength: 1, maxLength: 3 }).map((edits) => {
    const copy = bytes.slice();
    for (const [at, value] of edits) copy[at] = value;
    return copy;
  });
}

export function truncated(bytes: Uint8Array): fc.Arbitrary<Uint8Array> {
  return fc.nat(bytes.length - 1).map((length) => bytes.slice(0, length));
}

export function idxFile(shape: number[], values: number[], type = 8): Uint8Array {
  const sizes = shape.flatMap((size) => [size >>> 24, size >>> 16, size >>> 8, size]);
  return Uint8Array.from([0, 0, type, shape.length, ...sizes, ...values]);
}

import { readFileSync } from "node:fs";

export { mutated, truncated } from "../support/mutation.ts";

export function fixture(path: string): Uint8Array<ArrayBuffer> {
  return new Uint8Array(readFileSync(new URL(`../fixtures/${path}`, import.meta.url)));
}

export function idxFile(shape: number[], values: number[], type = 8): Uint8Array {
  const sizes = shape.flatMap((size) => [size >>> 24, size >>> 16, size >>> 8, size]);
  return Uint8Array.from([0, 0, type, shape.length, ...sizes, ...values]);
}

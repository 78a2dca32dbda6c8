import { concatenate, toHex } from "./bytes.ts";

/** Web Crypto takes a message in one piece, so a browser checks only the size of larger files. */
const MAX_HELD_BYTES = 2 ** 26;

export interface Hash {
  update(bytes: Uint8Array): void;
  hex(): Promise<string>;
}

interface NodeCrypto {
  createHash(algorithm: string): { update(bytes: Uint8Array): void; digest(encoding: "hex"): string };
}

/** A hash of `size` bytes that come in pieces, or undefined where this runtime has no cheap way to take it. */
export function startHash(algorithm: string, size: number): Hash | undefined {
  // Asked for by name, since a bundler would try to follow an import.
  const { process } = globalThis as { process?: { getBuiltinModule?(name: string): unknown } };
  const streaming = process?.getBuiltinModule?.("node:crypto") as NodeCrypto | undefined;
  if (streaming) {
    const hash = streaming.createHash(algorithm.replace("-", "").toLowerCase());
    return { update: (bytes) => hash.update(bytes), hex: async () => hash.digest("hex") };
  }
  if (size > MAX_HELD_BYTES || !crypto.subtle) return undefined;
  const chunks: Uint8Array[] = [];
  return {
    update: (bytes) => chunks.push(bytes),
    hex: async () => toHex(new Uint8Array(await crypto.subtle.digest(algorithm, concatenate(chunks)))),
  };
}

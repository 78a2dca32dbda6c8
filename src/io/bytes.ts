export function concatenate(chunks: readonly Uint8Array[]): Uint8Array<ArrayBuffer> {
  const whole = new Uint8Array(chunks.reduce((total, chunk) => total + chunk.length, 0));
  let offset = 0;
  for (const chunk of chunks) {
    whole.set(chunk, offset);
    offset += chunk.length;
  }
  return whole;
}

export function viewOf(bytes: Uint8Array): DataView {
  return new DataView(bytes.buffer, bytes.byteOffset, bytes.byteLength);
}

/** Whether the bytes from `offset` on are these, written one character for each byte. */
export function hasSignature(bytes: Uint8Array, signature: string, offset = 0): boolean {
  return [...signature].every((character, index) => bytes[offset + index] === character.charCodeAt(0));
}

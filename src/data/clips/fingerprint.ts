export async function digestOf(bytes: Uint8Array): Promise<string> {
  const digest = new Uint8Array(await crypto.subtle.digest("SHA-256", bytes as Uint8Array<ArrayBuffer>));
  return [...digest].map((byte) => byte.toString(16).padStart(2, "0")).join("");
}

/** `parts` are digests and captions, in the order of the samples. */
export async function fingerprintOf(parts: readonly unknown[]): Promise<string> {
  return `sha256:${await digestOf(new TextEncoder().encode(JSON.stringify(parts)))}`;
}

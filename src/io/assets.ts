/** Reads a file that ships beside Shardlab's code. A page fetches it, but Node's `fetch` cannot read from disk. */

/** Write `url` as `new URL("./name", import.meta.url)`, the form from which a bundler knows to serve the file. */
export async function readAsset(url: URL): Promise<Uint8Array> {
  const files = url.protocol === "file:" && globalThis.process?.getBuiltinModule?.("node:fs/promises");
  if (files) return new Uint8Array(await files.readFile(url));
  const response = await fetch(url);
  if (!response.ok) throw new Error(`status ${response.status}`);
  return new Uint8Array(await response.arrayBuffer());
}

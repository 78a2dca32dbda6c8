import { messageOf } from "../../errors.ts";

/** train.py, which every export gets unchanged. */
export async function readScript(): Promise<Uint8Array> {
  // Deno fetches this from disk, and Vite serves it as an asset. scripts/build.js copies it into the package.
  const url = new URL("./train.py", import.meta.url);
  try {
    const response = await fetch(url);
    if (!response.ok) throw new Error(`status ${response.status}`);
    return new Uint8Array(await response.arrayBuffer());
  } catch (error) {
    throw new Error(`Cannot load the training script from ${url} (${messageOf(error)}).`, { cause: error });
  }
}

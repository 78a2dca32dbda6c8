import { messageOf } from "../../errors.ts";
import { readAsset } from "../../io/assets.ts";

/** train.py, which every export gets unchanged. */
export async function readScript(): Promise<Uint8Array> {
  // Vite serves this as an asset, and scripts/build.js copies it into the package.
  const url = new URL("./train.py", import.meta.url);
  try {
    return await readAsset(url);
  } catch (error) {
    throw new Error(`Cannot load the training script from ${url} (${messageOf(error)}).`, { cause: error });
  }
}

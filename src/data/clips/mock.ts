/** Noise in the place of latents, for benchmarks: the cost of a step does not depend on the values. */
import { normals, randomKey, uniformAt } from "../random.ts";
import type { ClipEntry, ClipOptions } from "./clip.ts";

const ENTRY_COUNT = 1024;
const CAPTION_WORDS = 8;
const EMBEDDING_ROWS = 64;
const WORDS = "quiet bright old small river forest city boat bird cloud drifts turns glows over near beyond".split(" ");

export function mockEntries({ frames, imageSize, channels, embeddingWidth }: ClipOptions): ClipEntry[] {
  const shape = { frames, height: imageSize, width: imageSize };
  const captionKey = randomKey(0, "mock", "captions");
  const wordAt = (position: number): string => WORDS[Math.floor(uniformAt(captionKey, position) * WORDS.length)];
  return Array.from({ length: ENTRY_COUNT }, (_, index) => ({
    shape,
    caption: Array.from({ length: CAPTION_WORDS }, (_, word) => wordAt(index * CAPTION_WORDS + word)).join(" "),
    async load() {
      const values = normals(randomKey(0, "mock", "latent", index), frames * imageSize * imageSize * channels);
      const clip = { ...shape, channels, values };
      if (embeddingWidth === undefined) return { clip };
      return { clip, embedding: normals(randomKey(0, "mock", "embedding", index), EMBEDDING_ROWS * embeddingWidth) };
    },
  }));
}

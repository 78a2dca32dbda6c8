// Files as runs of chunks, so that a reader can stop before a large or hostile one fills memory.
import { InputError } from "../errors.ts";
import { concatenate, hasSignature } from "./bytes.ts";
import type { Store } from "./store.ts";

const READ_BYTES = 2 ** 20;
/** Deflate expands by at most 1,032 times, so one piece gives at most 65 MiB. */
const PIECE_BYTES = 2 ** 16;

export type Reader = Pick<Store, "read">;
type Chunks = AsyncIterable<Uint8Array> | Iterable<Uint8Array>;

/** Each chunk has a buffer of its own. */
export async function* chunksOf(store: Reader, path: string, size: number): AsyncGenerator<Uint8Array> {
  for (let start = 0; start < size; start += READ_BYTES) {
    yield await store.read(path, { start, length: Math.min(READ_BYTES, size - start) });
  }
}

export async function isGzipped(store: Reader, path: string, size: number): Promise<boolean> {
  return size >= 2 && hasSignature(await store.read(path, { start: 0, length: 2 }), "\x1f\x8b");
}

/** The file's contents, unpacked if it is gzipped, whatever its name says. */
export async function* contentsOf(store: Reader, path: string, size: number): AsyncGenerator<Uint8Array> {
  if (!(await isGzipped(store, path, size))) return yield* chunksOf(store, path, size);
  try {
    yield* inflate(chunksOf(store, path, size), "gzip");
  } catch (error) {
    if (error instanceof InputError) throw error;
    throw new InputError(
      `${path} is a gzip file that is damaged or cut short, or several joined together. Download or compress it again.`,
    );
  }
}

/** Unpacks only as far as the caller reads. */
export function inflate(chunks: Chunks, format: "gzip" | "deflate"): AsyncIterable<Uint8Array> {
  async function* pieces(): AsyncGenerator<Uint8Array<ArrayBuffer>> {
    for await (const chunk of chunks) {
      for (let start = 0; start < chunk.length; start += PIECE_BYTES) yield chunk.slice(start, start + PIECE_BYTES);
    }
  }
  return itemsOf(streamOf<BufferSource>(pieces()).pipeThrough(new DecompressionStream(format)));
}

/** The first `length` bytes, or all of them if there are fewer. */
export async function take(chunks: Chunks, length: number): Promise<Uint8Array> {
  const taken: Uint8Array[] = [];
  let missing = length;
  for await (const chunk of chunks) {
    taken.push(chunk.subarray(0, missing));
    missing -= chunk.length;
    if (missing <= 0) break;
  }
  return concatenate(taken);
}

/** Not every browser has ReadableStream.from. */
export function streamOf<Item>(items: AsyncIterator<Item>): ReadableStream<Item> {
  return new ReadableStream({
    async pull(controller): Promise<void> {
      const next = await items.next();
      if (next.done) controller.close();
      else controller.enqueue(next.value);
    },
  });
}

/** Nor can every browser loop over a stream. */
export async function* itemsOf<Item>(stream: ReadableStream<Item>): AsyncGenerator<Item> {
  const reader = stream.getReader();
  try {
    for (let next = await reader.read(); !next.done; next = await reader.read()) yield next.value;
  } finally {
    await reader.cancel().catch(() => undefined); // A stream that failed has already thrown.
  }
}

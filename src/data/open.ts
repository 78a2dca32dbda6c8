import { didYouMean, InputError } from "../errors.ts";
import type { Store } from "../io/store.ts";
import { readText } from "../io/text.ts";
import { DEFAULT_CORPUS, readDefaultCorpus } from "./corpus.ts";
import type { OpenedData } from "./dataset.ts";
import { openJsonl } from "./jsonl.ts";
import { MOCK, mockTokens } from "./mock.ts";
import type { DataOptions } from "./options.ts";
import { openTextWindows } from "./text-windows.ts";

const USE_A_KNOWN_FORMAT = 'Give a text file, or a .jsonl file with one {"input_ids": [...]} on each line.';
const ROW_EXTENSIONS = [".jsonl", ".ndjson"];
/** Read as text, these would train the model on their syntax. */
const UNREAD_EXTENSIONS = [".json", ".csv", ".tsv", ".parquet", ".gz", ".bin", ".idx"];

export interface FingerprintedData extends OpenedData {
  /** Of the contents, so that a resumed run can tell that they are the same. */
  fingerprint: string;
}

/** Whether the file holds token ids, and so needs no tokenizer. */
export function isTokenized(path: string): boolean {
  return path === MOCK || ROW_EXTENSIONS.some((extension) => path.toLowerCase().endsWith(extension));
}

/** The train and validation sets of a file. Its extension decides how it is read. */
export async function openData(store: Store, options: DataOptions): Promise<FingerprintedData> {
  const { path } = options;
  if (path === MOCK) return mockTokens(options);
  const text = path === DEFAULT_CORPUS ? await readDefaultCorpus() : await readDataFile(store, path);
  const digest = new Uint8Array(await crypto.subtle.digest("SHA-256", new TextEncoder().encode(text)));
  const fingerprint = `sha256:${[...digest].map((byte) => byte.toString(16).padStart(2, "0")).join("")}`;
  return { ...(isTokenized(path) ? openJsonl(text, options) : openTextWindows(text, options)), fingerprint };
}

async function readDataFile(store: Store, path: string): Promise<string> {
  const entry = await store.stat(path);
  if (!entry) {
    const fix = path.startsWith("builtin:") ? didYouMean(path, [DEFAULT_CORPUS, MOCK]) : "Check data.path.";
    throw new InputError(`${path} does not exist. ${fix}`);
  }
  if (entry.kind === "folder") throw new InputError(`${path} is a folder. ${USE_A_KNOWN_FORMAT}`);
  const hasExtension = (extension: string): boolean => path.toLowerCase().endsWith(extension);
  const unread = UNREAD_EXTENSIONS.find(hasExtension);
  if (unread) throw new InputError(`${path}: ${unread} files cannot be read yet. ${USE_A_KNOWN_FORMAT}`);

  const text = await readText(store, path);
  if (text.trim() === "") throw new InputError(`${path} is empty. ${USE_A_KNOWN_FORMAT}`);
  return text;
}

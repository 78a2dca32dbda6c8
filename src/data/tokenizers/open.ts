import { InputError, withContext } from "../../errors.ts";
import type { Store } from "../../io/store.ts";
import { byteTokenizer, type Tokenizer } from "../tokenizer.ts";
import { compileChat } from "./chat.ts";
import { DEFINITION, SETTINGS, settingsFile } from "./files.ts";
import { readDescription, type Source, SPECIAL_TOKENS, TEMPLATE } from "./read.ts";

export { withPlainChat } from "./chat.ts";

/** Also under a longer name, such as Megatron's gpt2-vocab.json and gpt2-merges.txt. */
const GPT2_FILE = /^(.*)(?:vocab\.json|merges\.txt)$/is;
const SENTENCEPIECE_FILE = /^(?:tokenizer|spiece|sentencepiece.*)\.model$/i;
const CHOICES = `Give "bytes", a ${DEFINITION}, a vocab.json with its merges.txt, a folder with either, or hf://ORG/NAME.`;

/** `name` is "bytes", a tokenizer.json, GPT-2's vocab.json or merges.txt, or a folder that holds one of those. */
export async function openTokenizer(store: Store, name: string): Promise<Tokenizer> {
  if (name === byteTokenizer.name) return byteTokenizer;
  const entry = await store.stat(name);
  if (!entry) throw new InputError(`The tokenizer ${name} does not exist. ${CHOICES}`);
  if (entry.kind === "file") return load(store, await sourceOfFile(store, name), name);
  const tokenizer = await findTokenizer(store, name, name);
  if (!tokenizer) throw new InputError(`${name} holds no tokenizer. ${CHOICES}`);
  return tokenizer;
}

/** The tokenizer in a model's or checkpoint's folder, if there is one. It takes the name `name`. */
export async function findTokenizer(store: Store, folder: string, name: string): Promise<Tokenizer | undefined> {
  const names = await store.list(folder);
  const main =
    names.find((file) => file.toLowerCase() === DEFINITION) ??
    names.find((file) => /^(?:vocab\.json|merges\.txt)$/i.test(file)) ??
    names.find((file) => SENTENCEPIECE_FILE.test(file));
  if (main === undefined) return undefined;
  return load(store, await sourceOfFile(store, withSeparator(folder) + main), name);
}

/** Writes the files from which transformers' AutoTokenizer, and `findTokenizer`, load it. */
export async function saveTokenizer(store: Store, folder: string, tokenizer: Tokenizer): Promise<void> {
  // Left by another tokenizer, these would override what is written now.
  for (const stale of [TEMPLATE, SPECIAL_TOKENS]) await store.remove(withSeparator(folder) + stale);
  for (const [file, text] of Object.entries(tokenizer.files)) {
    await store.write(withSeparator(folder) + file, new TextEncoder().encode(text));
  }
}

async function sourceOfFile(store: Store, path: string): Promise<Source> {
  const folder = path.replace(/[^\\/]*$/, "");
  const file = path.slice(folder.length);
  if (/\.model$/i.test(file)) {
    throw new InputError(
      `${path} is a SentencePiece model, which needs Python to read. Load its folder with transformers' ` +
        `AutoTokenizer and call save_pretrained, which writes ${DEFINITION}.`,
    );
  }
  const stem = GPT2_FILE.exec(file)?.[1];
  if (stem === undefined) return { folder, definition: path };

  const names = await store.list(folder || ".");
  const [vocab, merges] = [`${stem}vocab.json`, `${stem}merges.txt`].map((wanted) => {
    const found = names.find((each) => each.toLowerCase() === wanted.toLowerCase());
    if (!found) throw new InputError(`${path} needs ${wanted} beside it. Copy it there, or give a ${DEFINITION}.`);
    return folder + found;
  });
  return { folder, vocab, merges };
}

async function load(store: Store, source: Source, name: string): Promise<Tokenizer> {
  const { path, definition, settings, stops } = await readDescription(store, source);
  const files = {
    // Truncation and padding are left out: we apply neither, so transformers should not.
    [DEFINITION]: `${JSON.stringify({ version: "1.0", truncation: null, padding: null, ...definition })}\n`,
    [SETTINGS]: settingsFile(settings),
  };
  const chat = await compileChat(name, settings);
  if (files[DEFINITION] === byteTokenizer.files[DEFINITION]) return { ...byteTokenizer, name, stops, chat, files };

  const { makeCodec } = await import("./codec.ts");
  return { ...withContext(path, () => makeCodec(definition)), name, stops, chat, files };
}

function withSeparator(folder: string): string {
  return folder === "" || /[\\/]$/.test(folder) ? folder : `${folder}/`;
}

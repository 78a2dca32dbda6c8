import { InputError, withContext } from "../../errors.ts";
import type { Store } from "../../io/store/store.ts";
import { splitPath } from "../../io/store/walk.ts";
import { byteTokenizer, type Tokenizer } from "../tokenizer.ts";
import { byteCodec } from "./bytes.ts";
import { compileChat } from "./chat.ts";
import {
  DEFINITION,
  definitionFile,
  SETTINGS,
  type Settings,
  settingsFile,
  specialToken,
  tokensAfterBytes,
} from "./files.ts";
import { GENERATION, generationFile } from "./generation.ts";
import {
  PROCESSOR_TEMPLATE,
  readDescription,
  type Source,
  SPECIAL_TOKENS,
  TEMPLATE,
  TOOL_TEMPLATE,
  usualRoles,
} from "./read.ts";
import { type Definition, definitionSchema } from "./schema.ts";
import { withEndOfTurn } from "./stops.ts";
import type { Codec } from "./types.ts";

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
  if (entry.kind === "file") return withEndOfTurn(await load(store, await sourceOfFile(store, name), name));
  const tokenizer = await findTokenizer(store, name, name);
  if (!tokenizer) throw new InputError(`${name} holds no tokenizer. ${CHOICES}`);
  return withEndOfTurn(tokenizer);
}

/**
 * The tokenizer in a model's or checkpoint's folder, if there is one. It takes the name `name`. It has just the stops
 * that the files list, because stops decide a chat's targets, and a resumed run must find the same ones.
 */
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
  for (const stale of [TEMPLATE, TOOL_TEMPLATE, PROCESSOR_TEMPLATE, SPECIAL_TOKENS, GENERATION])
    await store.remove(withSeparator(folder) + stale);
  for (const [file, text] of Object.entries(tokenizer.files)) {
    await store.write(withSeparator(folder) + file, new TextEncoder().encode(text));
  }
}

async function sourceOfFile(store: Store, path: string): Promise<Source> {
  const [folder, file] = splitPath(path);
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
  const { path, definition, settings, stops, generation } = await readDescription(store, source);
  const { files, ...codec } = await fromDefinition(path, definition, settings);
  const chat = await compileChat(name, settings);
  return { ...codec, files: { ...files, ...generationFile(generation, stops) }, name, stops, chat };
}

/** The tokenizer itself if it has all these as added tokens, which are never split. Otherwise one that has. */
export async function withSpecialTokens(tokenizer: Tokenizer, tokens: readonly string[]): Promise<Tokenizer> {
  const definition = definitionSchema.parse(JSON.parse(tokenizer.files[DEFINITION]));
  const added = definition.added_tokens;
  const missing = [...new Set(tokens)].filter((token) => !added.some(({ content }) => content === token));
  if (missing.length === 0) return tokenizer;
  let next = tokenizer.vocab;
  for (const token of missing) added.push(specialToken(token, tokenizer.idOf(token) ?? next++));
  const settings = { ...usualRoles(definition), ...JSON.parse(tokenizer.files[SETTINGS]) };
  const grown = await fromDefinition(tokenizer.name, definition, settings);
  return { ...tokenizer, ...grown, files: { ...tokenizer.files, ...grown.files } };
}

/** `origin` is for messages. */
async function fromDefinition(
  origin: string,
  definition: Definition,
  settings: Settings,
): Promise<Codec & Pick<Tokenizer, "files">> {
  const files = { [DEFINITION]: definitionFile(definition), [SETTINGS]: settingsFile(settings) };
  const afterBytes = tokensAfterBytes(definition);
  if (afterBytes) return { ...byteCodec(afterBytes), files };

  const { makeCodec } = await import("./codec.ts");
  return { ...withContext(origin, () => makeCodec(definition)), files };
}

function withSeparator(folder: string): string {
  return folder === "" || /[\\/]$/.test(folder) ? folder : `${folder}/`;
}

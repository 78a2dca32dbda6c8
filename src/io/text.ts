import { InputError } from "../errors.ts";
import { findJsonFault } from "./json-syntax.ts";
import type { Store } from "./store.ts";

/** Text is held as one string, and engines refuse strings of about twice this length. */
const MAX_TEXT_MIB = 256;

type Encoding = "UTF-8" | "UTF-16LE" | "UTF-16BE";

/** The same text however it was saved: no byte-order mark, and "\n" for every line ending. */
export function decodeText(bytes: Uint8Array, path: string): string {
  const encoding = encodingOf(bytes);
  const whole = tryDecode(bytes, encoding, { stream: false });
  const text = (whole ?? longestValidStart(bytes, encoding)).replace(/\r\n?/g, "\n");
  const zero = text.indexOf("\0");
  if (zero >= 0) {
    throw new InputError(
      `${path}, line ${lineAt(text, zero)}: found a zero byte, so the file is binary, or UTF-16 with no ` +
        "byte-order mark. Give a text file saved as UTF-8.",
    );
  }
  if (whole === undefined) {
    throw new InputError(
      `${path}, line ${lineAt(text, text.length)}: not valid ${encoding}, so the file is binary or in another ` +
        "encoding, such as Windows-1252. Save it as UTF-8.",
    );
  }
  return text;
}

export async function readText(store: Store, path: string): Promise<string> {
  const entry = await store.stat(path);
  if (entry?.kind === "file" && entry.size > MAX_TEXT_MIB * 2 ** 20) {
    const mib = Math.ceil(entry.size / 2 ** 20);
    throw new InputError(
      `${path} has ${mib} MiB, but text is read whole, up to ${MAX_TEXT_MIB} MiB. Use a part of it.`,
    );
  }
  return decodeText(await store.read(path), path);
}

export async function readJson(store: Store, path: string): Promise<unknown> {
  const text = await readText(store, path);
  try {
    return JSON.parse(text);
  } catch (error) {
    const fault = findJsonFault(text);
    if (!fault) throw error;
    throw new InputError(`${path}, line ${lineAt(text, fault.offset)}: not valid JSON: ${fault.cause}.`);
  }
}

export function writeJson(store: Store, path: string, value: unknown): Promise<void> {
  return store.write(path, new TextEncoder().encode(`${JSON.stringify(value, null, 2)}\n`));
}

/** The line, counted from 1, that holds the character at `offset`. */
export function lineAt(text: string, offset: number): number {
  let line = 1;
  for (let at = text.indexOf("\n"); at >= 0 && at < offset; at = text.indexOf("\n", at + 1)) line++;
  return line;
}

function encodingOf(bytes: Uint8Array): Encoding {
  if (bytes[0] === 0xff && bytes[1] === 0xfe) return "UTF-16LE";
  if (bytes[0] === 0xfe && bytes[1] === 0xff) return "UTF-16BE";
  return "UTF-8";
}

/** With `stream`, the bytes may stop in the middle of a character. */
function tryDecode(bytes: Uint8Array, encoding: Encoding, options: { stream: boolean }): string | undefined {
  try {
    return new TextDecoder(encoding, { fatal: true }).decode(bytes, options);
  } catch {
    return undefined;
  }
}

/** TextDecoder does not say where it failed, so bisect. */
function longestValidStart(bytes: Uint8Array, encoding: Encoding): string {
  let text = "";
  let valid = 0;
  let invalid = bytes.length;
  while (invalid - valid > 1) {
    const middle = Math.floor((valid + invalid) / 2);
    const start = tryDecode(bytes.subarray(0, middle), encoding, { stream: true });
    if (start === undefined) invalid = middle;
    else [valid, text] = [middle, start];
  }
  return text;
}

import { expect } from "vitest";
import { InputError } from "../../src/errors.ts";

export const utf8 = (text: string): Uint8Array => new TextEncoder().encode(text);

/** With a byte-order mark, as Notepad and PowerShell write it. */
export function utf16(text: string, littleEndian: boolean): Uint8Array {
  const units = `\ufeff${text}`.split("");
  const view = new DataView(new ArrayBuffer(2 * units.length));
  for (const [index, unit] of units.entries()) view.setUint16(2 * index, unit.charCodeAt(0), littleEndian);
  return new Uint8Array(view.buffer);
}

/** The ways in which people's editors save one text. */
export const SAVED_AS: [string, (text: string) => Uint8Array][] = [
  ["UTF-8", utf8],
  ["UTF-8 with a byte-order mark", (text) => utf8(`\ufeff${text}`)],
  ["CRLF", (text) => utf8(text.replaceAll("\n", "\r\n"))],
  ["CR", (text) => utf8(text.replaceAll("\n", "\r"))],
  ["UTF-16LE with CRLF", (text) => utf16(text.replaceAll("\n", "\r\n"), true)],
  ["UTF-16BE", (text) => utf16(text, false)],
];

export async function* streamOf<Item>(...items: Item[]): AsyncGenerator<Item> {
  yield* items;
}

/** A safetensors file put together by hand, with no padding. */
export function safetensorsFile(header: unknown, data: Iterable<number> = []): Uint8Array {
  const json = utf8(JSON.stringify(header));
  return Uint8Array.from([json.length & 0xff, json.length >> 8, 0, 0, 0, 0, 0, 0, ...json, ...data]);
}

export async function expectInputError(call: Promise<unknown>, message: RegExp | string): Promise<void> {
  await expect(call).rejects.toThrow(InputError);
  await expect(call).rejects.toThrow(message);
}

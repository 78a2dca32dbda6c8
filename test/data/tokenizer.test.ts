import fc from "fast-check";
import { expect, it } from "vitest";
import { byteTokenizer } from "../../src/data/tokenizer.ts";

it("encodes UTF-8", () => {
  expect(byteTokenizer.encode("aé🐋")).toEqual(Uint32Array.of(0x61, 0xc3, 0xa9, 0xf0, 0x9f, 0x90, 0x8b));
});

it("decodes what it encoded", () => {
  const roundTrips = (text: string): boolean => byteTokenizer.decode(byteTokenizer.encode(text)) === text;
  fc.assert(fc.property(fc.string({ unit: "binary" }), roundTrips), { examples: [["\ufeffa"]] });
});

it("marks what an untrained model may produce: broken characters and tokens past 255", () => {
  expect(byteTokenizer.decode([0xc3, 0x61, 256 + 0x61])).toBe("\ufffda\ufffd");
});

// The fixture is bitsandbytes' own quantization. See test/oracle/formats/make_quantized_fixture.py.
import { expect, test } from "vitest";
import { openSafetensors } from "../../src/io/tensors/safetensors.ts";
import { dequantize, QUANTIZED_TYPES, quantize } from "../../src/kernels/storage/quantized.ts";
import { fixtures } from "../support/probe.ts";

const expected = await openSafetensors(fixtures, "quantized/expected.safetensors");
const weights = await expected.read("weights");
const WIDTH = 192;

test("nf4 gives bitsandbytes' values to the bit, ties included", async () => {
  expect(dequantize("nf4", quantize("nf4", weights, WIDTH), WIDTH)).toEqual(await expected.read("nf4"));
});

test("int8 gives bitsandbytes' codes, and its values but for the order of two multiplications", async () => {
  const words = quantize("int8", weights, WIDTH);
  const codes = new Int8Array(words.filter((_, index) => index % 17 < 16).buffer);
  expect(codes).toEqual(Int8Array.from(await expected.read("int8.codes")));
  const theirs = await expected.read("int8");
  const isOff = (value, index) => Math.abs(value - theirs[index]) > 2 ** -22 * Math.abs(value);
  expect([...dequantize("int8", words, WIDTH)].filter(isOff)).toEqual([]);
});

test.each(QUANTIZED_TYPES)(
  "in %s, a short last block is as if padded, and quantizing twice changes nothing",
  (type) => {
    const [width, rows] = [70, 5];
    const ragged = weights.slice(0, rows * width);
    const padded = new Float32Array(rows * 128);
    for (let row = 0; row < rows; row++) padded.set(ragged.subarray(row * width, (row + 1) * width), row * 128);
    expect(quantize(type, ragged, width)).toEqual(quantize(type, padded, 128));
    const words = quantize(type, weights, WIDTH);
    expect(quantize(type, dequantize(type, words, WIDTH), WIDTH)).toEqual(words);
  },
);

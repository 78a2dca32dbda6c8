/**
 * Q8_0, llama.cpp's 8-bit block quantization. Each run of 32 values in a row is stored as one f16 scale and 32 signed
 * bytes, which makes 8.5 bits a weight. A scale serves so few values that one outlier coarsens only its own block.
 */
import { viewOf } from "../../util/bytes.ts";
import { f16Bits } from "./float-formats.ts";

export const Q8_BLOCK_VALUES = 32;
export const Q8_BLOCK_BYTES = 2 + Q8_BLOCK_VALUES;
export const Q8_LARGEST_LEVEL = 127;

/** Every step rounds to f32, and halves round away from zero, so the bytes are those that llama-quantize writes. */
export function toQ8Blocks(values: Float32Array): Uint8Array {
  const bytes = new Uint8Array((values.length / Q8_BLOCK_VALUES) * Q8_BLOCK_BYTES);
  const view = viewOf(bytes);
  for (let first = 0, at = 0; first < values.length; first += Q8_BLOCK_VALUES, at += Q8_BLOCK_BYTES) {
    let largest = 0;
    for (let i = 0; i < Q8_BLOCK_VALUES; i++) largest = Math.max(largest, Math.abs(values[first + i]));
    const scale = Math.fround(largest / Q8_LARGEST_LEVEL);
    const inverse = scale === 0 ? 0 : Math.fround(1 / scale);
    view.setUint16(at, f16Bits(scale), true);
    for (let i = 0; i < Q8_BLOCK_VALUES; i++) {
      const level = Math.fround(values[first + i] * inverse);
      view.setInt8(at + 2 + i, Math.trunc(level + 0.5 * Math.sign(level)));
    }
  }
  return bytes;
}

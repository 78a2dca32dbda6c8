// The floating-point types of weight files. Both the files and every machine with WebGPU are little-endian,
// so typed arrays can view the bytes directly.

import { fromBf16 } from "../../kernels/storage/host.ts";

export interface FloatFormat {
  bytesPerValue: number;
  widen(buffer: ArrayBufferLike): Float32Array;
}

export const FLOAT_FORMATS: ReadonlyMap<string, FloatFormat> = new Map<string, FloatFormat>([
  ["F32", { bytesPerValue: 4, widen: (buffer) => new Float32Array(buffer) }],
  ["F16", { bytesPerValue: 2, widen: widenF16 }],
  ["BF16", { bytesPerValue: 2, widen: fromBf16 }],
  ["F64", { bytesPerValue: 8, widen: (buffer) => new Float32Array(new Float64Array(buffer)) }],
]);

let everyF16: Float32Array | undefined;

/** There are only 65,536 f16 values, so each is worked out once and then looked up. */
function widenF16(buffer: ArrayBufferLike): Float32Array {
  everyF16 ??= Float32Array.from({ length: 2 ** 16 }, (_, bits) => f16Value(bits));
  const halves = new Uint16Array(buffer);
  const values = new Float32Array(halves.length);
  for (let i = 0; i < halves.length; i++) values[i] = everyF16[halves[i]];
  return values;
}

/** One sign bit, five exponent bits biased by 15, and ten fraction bits. */
function f16Value(bits: number): number {
  const sign = bits >> 15 ? -1 : 1;
  const exponent = (bits >> 10) & 0x1f;
  const fraction = (bits & 0x3ff) / 1024;
  if (exponent === 0x1f) return fraction === 0 ? sign * Number.POSITIVE_INFINITY : Number.NaN;
  if (exponent === 0) return sign * fraction * 2 ** -14;
  return sign * (1 + fraction) * 2 ** (exponent - 15);
}

export const LARGEST_F16 = 65_504;

export function toF16(values: Float32Array): Uint16Array {
  const halves = new Uint16Array(values.length);
  for (let i = 0; i < values.length; i++) halves[i] = f16Bits(values[i]);
  return halves;
}

const scratch = new Float32Array(1);
const scratchBits = new Uint32Array(scratch.buffer);

/** Rounds a value within ±LARGEST_F16 to nearest, with ties to even. Node 20 has no Float16Array to do it. */
export function f16Bits(value: number): number {
  scratch[0] = value;
  const sign = (scratchBits[0] >>> 16) & 0x8000;
  const magnitude = Math.abs(scratch[0]);
  if (magnitude < 2 ** -14) {
    // A subnormal f16 counts steps of 2⁻²⁴. Between 0.5 and 1 so does an f32, so adding 0.5 does the rounding.
    scratch[0] = magnitude + 0.5;
    return sign | (scratchBits[0] & 0x7ff);
  }
  // The exponent's bias falls from 127 to 15, and the fraction loses 13 bits. A carry rightly raises the exponent.
  const rebiased = (scratchBits[0] & 0x7fffffff) - ((127 - 15) << 23);
  return sign | ((rebiased + 0xfff + ((rebiased >>> 13) & 1)) >>> 13);
}

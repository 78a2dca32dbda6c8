/** The types in which weights can be written. A narrower one makes a smaller file, and rounds each weight. */
import { InputError } from "../../errors.ts";
import { toBf16 } from "../../kernels/storage/host.ts";
import { bytesOf } from "../../util/bytes.ts";
import { LARGEST_F16, toF16 } from "./float-formats.ts";
import { Q8_BLOCK_BYTES, Q8_BLOCK_VALUES, Q8_LARGEST_LEVEL, toQ8Blocks } from "./q8-blocks.ts";

export const DTYPES = ["f32", "bf16", "f16", "q8_0"] as const;
export type Dtype = (typeof DTYPES)[number];
export type FloatDtype = Exclude<Dtype, "q8_0">;

interface Encoding {
  bytesPerValue: number;
  /** The largest magnitude that it holds, if that is less than f32's. */
  largest?: number;
  encode(values: Float32Array): ArrayBufferView;
}

const ENCODINGS: Record<Dtype, Encoding> = {
  f32: { bytesPerValue: 4, encode: (values) => values },
  bf16: { bytesPerValue: 2, encode: toBf16 },
  f16: { bytesPerValue: 2, largest: LARGEST_F16, encode: toF16 },
  q8_0: {
    bytesPerValue: Q8_BLOCK_BYTES / Q8_BLOCK_VALUES,
    largest: LARGEST_F16 * Q8_LARGEST_LEVEL,
    encode: toQ8Blocks,
  },
};

export function byteSize(count: number, dtype: Dtype): number {
  return count * ENCODINGS[dtype].bytesPerValue;
}

/** A value that the type cannot hold is refused, since it would otherwise silently become another. */
export function encodeValues(name: string, values: Float32Array, dtype: Dtype): Uint8Array {
  const { largest, encode } = ENCODINGS[dtype];
  for (let i = 0; largest !== undefined && i < values.length; i++) {
    if (Math.abs(values[i]) <= largest) continue;
    const advice = Number.isFinite(values[i]) ? "Use bf16 or f32." : "This model's weights have diverged.";
    throw new InputError(`The tensor ${name} has the value ${values[i]}, which ${dtype} cannot hold. ${advice}`);
  }
  return bytesOf(encode(values));
}

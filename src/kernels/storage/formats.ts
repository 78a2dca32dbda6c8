/**
 * The number formats in which a matrix can be stored. Narrow formats are how mixed-precision training saves memory and
 * bandwidth. Exponent bits give a format its range, and fraction bits its precision:
 *
 *   format   sign  exponent  fraction   largest value   1.3 is stored as
 *   f32      1     8         23         3.4e38          1.29999995
 *   bf16     1     8         7          3.4e38          1.296875
 *   e4m3     1     4         3          448             1.25
 *   e5m2     1     5         2          57,344          1.25
 *
 * bf16 has the range of f32, so small gradients survive in it with no loss scaling. The two fp8 formats do need a
 * scale: see fp8/kernel.ts. WebGPU has no arithmetic in any narrow format, so a kernel always computes in f32, and its
 * loads and stores convert (see shader.ts). A quad fills whole 32-bit words in every format, so no two threads write to
 * one word. Frozen weights can be narrower still: see quantized.ts.
 *
 * Kalamkar et al. 2019, "A Study of BFLOAT16 for Deep Learning Training", arXiv:1905.12322.
 * Micikevicius et al. 2022, "FP8 Formats for Deep Learning", arXiv:2209.05433.
 */
import { BLOCK, levelsWgsl, type QuantizedType, wordsPerBlock } from "./quantized.ts";

export type Fp8Type = "e4m3" | "e5m2";
export type FloatType = "f32" | "bf16" | Fp8Type;
export type StoredType = FloatType | QuantizedType;

/** `bias` is subtracted from the stored exponent, and `largest` is the largest finite value. */
export const BIT_FIELDS = {
  bf16: { fractionBits: 7, bias: 127, largest: 2 ** 127 * (2 - 2 ** -7) },
  e4m3: { fractionBits: 3, bias: 7, largest: 448 },
  e5m2: { fractionBits: 2, bias: 15, largest: 57344 },
} as const;

interface StorageFormat {
  /** In a quantized format, this includes the quad's share of its block's absmax. */
  quadBytes: number;
  /** The WGSL type of what one load fetches, and its size. That is a quad, or one word of a quantized block. */
  stored: string;
  storedBytes: 16 | 8 | 4;
  /** WGSL that defines `from_TYPE`, which is exact, and `to_TYPE`, which rounds to nearest with ties to even. */
  conversions?: string;
}

const BF16 = /* wgsl */ `
  // A bf16 is the upper half of an f32.
  fn from_bf16(pairs: vec2u) -> vec4f {
    return bitcast<vec4f>(vec4u(pairs.x << 16, pairs.x & 0xffff0000, pairs.y << 16, pairs.y & 0xffff0000));
  }

  fn to_bf16(quad: vec4f) -> vec2u {
    let bits = bitcast<vec4u>(quad);
    // Rounding a NaN could carry into the sign bit and leave zero. A fast-math compiler may drop a test for NaN, so
    // this caps the magnitude's bits at those of the usual NaN instead.
    let capped = min(bits, (bits & vec4u(0x80000000)) | vec4u(0x7fc00000));
    // Adding just under half of the last kept bit rounds to nearest. Adding that bit too sends ties to even.
    let halves = (capped + 0x7fff + ((capped >> vec4u(16)) & vec4u(1))) >> vec4u(16);
    return halves.xz | (halves.yw << vec2u(16));
  }`;

/**
 * The conversions of an fp8 format. A value that is too large saturates: it becomes the largest finite one. No step
 * makes a subnormal f32, since GPUs flush those to zero.
 */
function fp8(type: Fp8Type): string {
  const { fractionBits, bias, largest } = BIT_FIELDS[type];
  const [dropped, rebias] = [23 - fractionBits, (127 - bias) << fractionBits];
  const tiniest = 2 ** (1 - bias - fractionBits);
  return /* wgsl */ `
    fn from_${type}(word: u32) -> vec4f {
      let tops = vec4u(word) << vec4u(24, 16, 8, 0);
      let normal = bitcast<vec4f>(((tops & vec4u(0x7f000000)) >> vec4u(${24 - dropped})) + ${rebias << dropped});
      // "normal" reads the bits as a normal number. A subnormal has no leading 1 and the next exponent up, which gives
      // the second expression. Whichever reading is right is also the smaller.
      let size = min(normal, 2 * normal - ${2 ** (1 - bias)});
      return bitcast<vec4f>(bitcast<vec4u>(size) | (tops & vec4u(0x80000000)));
    }

    fn to_${type}(quad: vec4f) -> u32 {
      let size = min(abs(quad), vec4f(${largest}));
      let bits = bitcast<vec4u>(size);
      let rounded = bits + ${2 ** (dropped - 1) - 1} + ((bits >> vec4u(${dropped})) & vec4u(1));
      let normal = (rounded >> vec4u(${dropped})) - ${rebias};
      let code = select(normal, vec4u(round(size * ${1 / tiniest})), size < vec4f(${2 ** (1 - bias)}));
      let bytes = (code | ((bitcast<vec4u>(quad) >> vec4u(24)) & vec4u(0x80))) << vec4u(0, 8, 16, 24);
      return bytes.x | bytes.y | bytes.z | bytes.w;
    }`;
}

function quantized(type: QuantizedType): StorageFormat {
  const quadBytes = (4 * wordsPerBlock(type)) / (BLOCK / 4);
  return { quadBytes, stored: "u32", storedBytes: 4, conversions: levelsWgsl(type) };
}

export const STORAGE: Record<StoredType, StorageFormat> = {
  f32: { quadBytes: 16, stored: "vec4f", storedBytes: 16 },
  bf16: { quadBytes: 8, stored: "vec2u", storedBytes: 8, conversions: BF16 },
  e4m3: { quadBytes: 4, stored: "u32", storedBytes: 4, conversions: fp8("e4m3") },
  e5m2: { quadBytes: 4, stored: "u32", storedBytes: 4, conversions: fp8("e5m2") },
  int8: quantized("int8"),
  nf4: quantized("nf4"),
};

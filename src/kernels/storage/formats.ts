/**
 * The types in which a matrix can be stored. WebGPU has no arithmetic in the narrow ones, so a kernel always computes
 * on vec4f, and its loads and stores convert (see shader.ts). A quad is whole words in every type.
 */

export type Fp8Type = "e4m3" | "e5m2";
export type FloatType = "f32" | "bf16" | Fp8Type;

/** `largest` is the largest finite value. */
export const BIT_FIELDS = {
  bf16: { fractionBits: 7, bias: 127, largest: 2 ** 127 * (2 - 2 ** -7) },
  e4m3: { fractionBits: 3, bias: 7, largest: 448 },
  e5m2: { fractionBits: 2, bias: 15, largest: 57344 },
} as const;

interface StorageFormat {
  quadBytes: 16 | 8 | 4;
  /** The WGSL type of a stored quad. */
  stored: string;
  /** WGSL that defines `from_TYPE` and `to_TYPE`. Both round to nearest, with ties to even. */
  conversions?: string;
}

const BF16 = /* wgsl */ `
  // A bf16 is the upper half of an f32.
  fn from_bf16(pairs: vec2u) -> vec4f {
    return bitcast<vec4f>(vec4u(pairs.x << 16, pairs.x & 0xffff0000, pairs.y << 16, pairs.y & 0xffff0000));
  }

  fn to_bf16(quad: vec4f) -> vec2u {
    let bits = bitcast<vec4u>(quad);
    // Rounding could carry a NaN into the sign, and leave zero. A fast-math compiler may drop a test for NaN, so
    // this caps the magnitude's bits at those of the usual NaN instead.
    let capped = min(bits, (bits & vec4u(0x80000000)) | vec4u(0x7fc00000));
    let halves = (capped + 0x7fff + ((capped >> vec4u(16)) & vec4u(1))) >> vec4u(16);
    return halves.xz | (halves.yw << vec2u(16));
  }`;

/** It never makes a subnormal f32, which GPUs flush to zero. Whatever is too large saturates. */
function fp8(type: Fp8Type): string {
  const { fractionBits, bias, largest } = BIT_FIELDS[type];
  const [dropped, rebias] = [23 - fractionBits, (127 - bias) << fractionBits];
  const tiniest = 2 ** (1 - bias - fractionBits);
  return /* wgsl */ `
    fn from_${type}(word: u32) -> vec4f {
      let tops = vec4u(word) << vec4u(24, 16, 8, 0);
      let normal = bitcast<vec4f>(((tops & vec4u(0x7f000000)) >> vec4u(${24 - dropped})) + ${rebias << dropped});
      // A subnormal has no leading 1 and the next exponent up, which makes it the smaller of these.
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

export const STORAGE: Record<FloatType, StorageFormat> = {
  f32: { quadBytes: 16, stored: "vec4f" },
  bf16: { quadBytes: 8, stored: "vec2u", conversions: BF16 },
  e4m3: { quadBytes: 4, stored: "u32", conversions: fp8("e4m3") },
  e5m2: { quadBytes: 4, stored: "u32", conversions: fp8("e5m2") },
};

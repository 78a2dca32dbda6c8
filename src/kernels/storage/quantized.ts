/**
 * Block-wise quantization, which is how QLoRA holds frozen weights. Each row of a matrix is cut into blocks of 64
 * weights. A block keeps its largest magnitude (its absmax) as an f32, and for each weight a short code, which names
 * the level between −1 and 1 that is nearest to weight / absmax. So one outlier coarsens only its own block.
 *
 *   format   levels                                   a block, in 32-bit words   bits a weight
 *   int8     255, evenly spaced                       16 of codes, 1 absmax      8.5
 *   nf4      16, at quantiles of the normal curve     8 of codes, 1 absmax       4.5
 *
 * Trained weights are close to normally distributed, so each level of NF4 (NormalFloat) gets about as many of them.
 * The host quantizes a matrix once, as it loads. A matmul then dequantizes each quad as it reads it (see shader.ts), so
 * the GPU never holds the matrix in any wider form. No kernel writes these formats.
 *
 * Dettmers et al. 2023, "QLoRA: Efficient Finetuning of Quantized LLMs", arXiv:2305.14314.
 */
import { ceilDiv, type Range, range } from "../../util/math.ts";

export const QUANTIZED_TYPES = ["int8", "nf4"] as const;
export type QuantizedType = (typeof QUANTIZED_TYPES)[number];

export function isQuantized(type: string | undefined): type is QuantizedType {
  return QUANTIZED_TYPES.includes(type as QuantizedType);
}

/** The weights that share one absmax. */
export const BLOCK = 64;

const NF4_LEVELS = Float32Array.from([
  -1, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453, -0.28444138169288635, -0.18477343022823334,
  -0.09105003625154495, 0, 0.07958029955625534, 0.16093020141124725, 0.24611230194568634, 0.33791524171829224,
  0.44070982933044434, 0.5626170039176941, 0.7229568362236023, 1,
]);
/** Halfway between each level and the next. */
const NF4_BOUNDS = NF4_LEVELS.slice(1).map((level, below) => (NF4_LEVELS[below] + level) / 2);

interface Codebook {
  bits: 4 | 8;
  /** The level that each code stands for. */
  levels: Float32Array;
  /** The code for weight · reciprocal. Each step is rounded to f32 as in bitsandbytes, so that ties fall as there. */
  codeOf(weight: number, reciprocal: number): number;
  /** WGSL that defines `levels_of_TYPE`, which gives the levels of the four codes in the low bits of a word. */
  wgsl: string;
}

/** WGSL that picks one of some levels by the bits of its code, with one `select` at each node of a binary tree. */
function pick(levels: Float32Array): string {
  if (levels.length === 1) return `vec4f(${levels[0]})`;
  const half = levels.length / 2;
  return `select(${pick(levels.subarray(0, half))}, ${pick(levels.subarray(half))}, has_${half})`;
}

const CODEBOOKS: Record<QuantizedType, Codebook> = {
  int8: {
    bits: 8,
    levels: Float32Array.from(Int8Array.from(range(256)), (code) => code / 127),
    codeOf(weight, reciprocal) {
      const scaled = Math.fround(weight * Math.fround(127 * reciprocal));
      const nearest = Math.floor(scaled + 0.5);
      return (nearest - scaled === 0.5 ? nearest & ~1 : nearest) & 0xff; // A tie goes to the even code.
    },
    wgsl: /* wgsl */ `
      fn levels_of_int8(codes: u32) -> vec4f {
        return vec4f(bitcast<vec4i>(vec4u(codes) << vec4u(24, 16, 8, 0)) >> vec4u(24)) * (1.0 / 127);
      }`,
  },
  nf4: {
    bits: 4,
    levels: NF4_LEVELS,
    codeOf(weight, reciprocal) {
      const scaled = Math.fround(weight * reciprocal);
      let code = 0;
      for (let step = 8; step > 0; step >>= 1) code += step * Number(scaled > NF4_BOUNDS[code + step - 1]);
      return code;
    },
    wgsl: /* wgsl */ `
      // Compilers move an indexed array to slow memory, so a tree of selects stands in for the table of levels.
      fn levels_of_nf4(codes: u32) -> vec4f {
        ${[1, 2, 4, 8].map((bit) => `let has_${bit} = (vec4u(codes) & (vec4u(${bit}) << vec4u(0, 4, 8, 12))) != vec4u(0);`).join("\n")}
        ${range(4)
          .map((part) => `let quarter_${part} = ${pick(NF4_LEVELS.subarray(4 * part, 4 * part + 4))};`)
          .join("\n")}
        return select(select(quarter_0, quarter_1, has_4), select(quarter_2, quarter_3, has_4), has_8);
      }`,
  },
};

/** A block is its codes, the first in the lowest bits, and then its absmax. */
export function wordsPerBlock(type: QuantizedType): number {
  return (BLOCK * CODEBOOKS[type].bits) / 32 + 1;
}

/** The words that hold a row of this width. A last block that is short is filled up with zeros. */
export function wordsPerRow(type: QuantizedType, width: number): number {
  return ceilDiv(width, BLOCK) * wordsPerBlock(type);
}

/** The blocks of a row that hold any of these columns. */
export function blocksOver({ start, count }: Range): Range {
  const first = Math.floor(start / BLOCK);
  return { start: first, count: ceilDiv(start + count, BLOCK) - first };
}

/** The WGSL that `dequantizingLoad` needs, once for each shader. */
export function levelsWgsl(type: QuantizedType): string {
  return CODEBOOKS[type].wgsl;
}

/** The body of a WGSL function that returns quad number `index`. `word` names a function that loads one word. */
export function dequantizingLoad(type: QuantizedType, word: string): string {
  const [words, quads] = [wordsPerBlock(type), BLOCK / 4];
  const codes = type === "int8" ? `${word}(block + quad)` : `${word}(block + quad / 2) >> (16 * (quad % 2))`;
  return /* wgsl */ `let block = index / ${quads} * ${words};
    let quad = index % ${quads};
    return levels_of_${type}(${codes}) * bitcast<f32>(${word}(block + ${words - 1}));`;
}

/** Below this, an absmax has no reciprocal in f32. Such a block is as good as zero. */
const SMALLEST_ABSMAX = 1e-36;

/** Dense rows of `width` weights, as blocks. */
export function quantize(type: QuantizedType, values: Float32Array, width: number): Uint32Array {
  const { bits, codeOf } = CODEBOOKS[type];
  const [size, perWord] = [wordsPerBlock(type), 32 / bits];
  const words = new Uint32Array((values.length / width) * wordsPerRow(type, width));
  const floats = new Float32Array(words.buffer);
  forEachBlock(values.length, width, (block, start, count) => {
    let absmax = 0;
    for (let i = 0; i < count; i++) absmax = Math.max(absmax, Math.abs(values[start + i]));
    const reciprocal = Math.fround(1 / Math.max(absmax, SMALLEST_ABSMAX));
    for (let word = 0, i = 0; i < BLOCK; word++) {
      let codes = 0;
      for (let place = 0; place < perWord; place++, i++) {
        codes |= codeOf(i < count ? values[start + i] : 0, reciprocal) << (bits * place);
      }
      words[block * size + word] = codes;
    }
    floats[(block + 1) * size - 1] = absmax;
  });
  return words;
}

/** The weights that the blocks stand for, as dense rows. Quantizing those gives the same blocks again. */
export function dequantize(type: QuantizedType, words: Uint32Array, width: number): Float32Array {
  const { bits, levels } = CODEBOOKS[type];
  const size = wordsPerBlock(type);
  const floats = new Float32Array(words.buffer, words.byteOffset, words.length);
  const values = new Float32Array((words.length / wordsPerRow(type, width)) * width);
  forEachBlock(values.length, width, (block, start, count) => {
    const absmax = floats[(block + 1) * size - 1];
    for (let i = 0, bit = 0; i < count; i++, bit += bits) {
      const code = (words[block * size + (bit >> 5)] >>> (bit & 31)) & (levels.length - 1);
      values[start + i] = levels[code] * absmax;
    }
  });
  return values;
}

/** Visits each block of a dense matrix, with its number, its first element and how many it has. */
function forEachBlock(
  length: number,
  width: number,
  visit: (block: number, start: number, count: number) => void,
): void {
  let block = 0;
  for (let row = 0; row < length; row += width) {
    for (let column = 0; column < width; column += BLOCK) visit(block++, row + column, Math.min(BLOCK, width - column));
  }
}

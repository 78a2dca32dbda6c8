/**
 * The lowering pass that decides which operands a kernel reads through texture copies. A software adapter, which runs
 * shaders on the CPU, loads from a texture far faster than from a buffer (see gpu/texture-copy.ts). So there, each
 * operand is copied into a texture just before the launch that reads it:
 *
 *   traced                  lowered
 *   c = matmul(a, b)        copy a → texture 0;  copy b → texture 1;  c = matmul(texture 0, texture 1)
 *   d = gelu(c)             copy c → texture 0;  d = gelu(texture 0)
 *
 * The result is the same either way, so the pass does not rewrite the program, and no op or other pass knows of it.
 * Instead, whatever needs the decision asks this file: memory.ts to count the textures, wiring.ts to declare them in
 * the shader, lower.ts to add the copies, and fallback.ts to learn whether buffers are worth trying. A real GPU reads
 * buffers at full speed, and by default gets no copies.
 */
import { MAX_TEXTURE_QUADS, MAX_TEXTURES, type TexelBytes, textureBytes } from "../../gpu/texture-copy.ts";
import { STORAGE } from "../../kernels/storage/formats.ts";
import { usesTextureCopies } from "../../kernels/tuning.ts";
import { type Instruction, type Launch, type Program, stateWrittenBy } from "../program.ts";
import { bytesOf, type Storage, storedAs, type Tensor } from "../tensor.ts";

/** The size of a texture. Each texel holds one quad, or one word of a quantized block. */
export interface TextureSize {
  readonly bytes: number;
  readonly texelBytes: TexelBytes;
}

/** An operand that is read through a texture copy, with the size of texture that it needs. */
export interface TextureRead extends TextureSize {
  /** The kernel's name for the operand. */
  name: string;
  source: Tensor;
  /** Reads with the same key take turns in one shared texture. No two reads of one launch have the same key. */
  key: string;
}

/** A kernel that touches only a few rows of a large operand is left alone, since copying all of it would cost more. */
export function mayReadTextures({ tuning, kernel }: Launch): boolean {
  return usesTextureCopies(tuning) && !kernel.sparseBytes;
}

/** The first few operands that are read as quads and fit in a texture. Any others are read from their buffers. */
export function textureReadsOf(instruction: Instruction): TextureRead[] {
  if (instruction.kind !== "launch" || !mayReadTextures(instruction)) return [];
  return instruction.operands
    .flatMap(({ name, element, source }) => (source && element === "quads" ? { name, source } : []))
    .filter(({ source }) => texelsOf(source) <= MAX_TEXTURE_QUADS)
    .slice(0, MAX_TEXTURES)
    .map(({ name, source }, index) => {
      const texelBytes = STORAGE[storedAs(source)].storedBytes;
      const bytes = textureBytes(texelsOf(source), texelBytes);
      return { name, source, bytes, texelBytes, key: `${index} of ${texelBytes} bytes` };
    });
}

function texelsOf(tensor: Tensor): number {
  return bytesOf(tensor) / STORAGE[storedAs(tensor)].storedBytes;
}

/** The shared textures that these programs need, by key. Each must hold the largest operand that is copied into it. */
export function sharedTexturesOf(programs: readonly Program[]): Map<string, TextureSize> {
  const sizes = new Map<string, TextureSize>();
  for (const { key, bytes, texelBytes } of programs.flat().flatMap(textureReadsOf)) {
    sizes.set(key, { bytes: Math.max(bytes, sizes.get(key)?.bytes ?? 0), texelBytes });
  }
  return sizes;
}

/** The state that a program reads through texture copies and never changes. See cached-texture-copies.ts. */
export function constantsReadAsTextures(program: Program): Set<Storage> {
  const written = stateWrittenBy(program);
  const read = program.flatMap(textureReadsOf).map(({ source }) => source.storage);
  return new Set(read.filter((storage) => storage.isState && !written.has(storage)));
}

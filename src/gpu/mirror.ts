/**
 * A mirror is a texture that a buffer's quads are copied into just before a kernel reads them.
 * Software adapters load from a storage buffer one vector lane at a time, but from a texture in one gather,
 * and the copy is a plain memcpy. On lavapipe that makes loads some thirty times cheaper. GPUs do not need it.
 */
import type { BufferRange } from "./queue.ts";

export const MIRROR_FORMAT = "rgba32float";
/** In quads. */
export const MIRROR_WIDTH = 1024;
export const MIRROR_ROW_BYTES = 16 * MIRROR_WIDTH;
/** These two are WebGPU's default limits on storage textures. */
export const MAX_MIRRORS = 4;
export const MAX_MIRROR_BYTES = 8192 * MIRROR_ROW_BYTES;

/** The size of a mirror that can hold this much. Its height is odd, or lavapipe would compile its kernels again. */
export function mirrorBytes(bytes: number): number {
  const height = Math.max(3, Math.ceil(bytes / MIRROR_ROW_BYTES) | 1);
  return Math.min(height * MIRROR_ROW_BYTES, MAX_MIRROR_BYTES);
}

export interface MirrorCopy {
  from: BufferRange;
  texture: GPUTexture;
}

export function encodeMirrorCopy(encoder: GPUCommandEncoder, { from, texture }: MirrorCopy): void {
  const { buffer, offset, size } = from;
  const rows = Math.floor(size / MIRROR_ROW_BYTES);
  const rest = size % MIRROR_ROW_BYTES;
  if (rows > 0) {
    encoder.copyBufferToTexture({ buffer, offset, bytesPerRow: MIRROR_ROW_BYTES }, { texture }, [MIRROR_WIDTH, rows]);
  }
  if (rest > 0) {
    encoder.copyBufferToTexture({ buffer, offset: offset + size - rest }, { texture, origin: [0, rows] }, [
      rest / 16,
      1,
    ]);
  }
}

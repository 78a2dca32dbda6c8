/** The conversions that the host needs, to load weights and to sum what ranks send. See formats.ts. */

export function fromBf16(buffer: ArrayBufferLike): Float32Array {
  const words = new Uint32Array(new Uint16Array(buffer));
  for (let i = 0; i < words.length; i++) words[i] <<= 16;
  return new Float32Array(words.buffer);
}

/** Rounds to nearest with ties to even, and so gives the same bits as a kernel's store. */
export function toBf16(values: Float32Array): Uint16Array<ArrayBuffer> {
  const words = new Uint32Array(values.buffer, values.byteOffset, values.length);
  const halves = new Uint16Array(values.length);
  for (let i = 0; i < words.length; i++) {
    halves[i] = Number.isNaN(values[i]) ? 0x7fc0 : (words[i] + 0x7fff + ((words[i] >>> 16) & 1)) >>> 16;
  }
  return halves;
}

/** Stores values · scale, with the same bits as a kernel's store if the scale is a power of two. */
export function toE4m3(values: Float32Array, scale: number): Uint8Array<ArrayBuffer> {
  const sizes = values.map((value) => Math.min(Math.abs(value * scale), 448));
  const [words, signs] = [sizes, values].map((x) => new Uint32Array(x.buffer, x.byteOffset, x.length));
  const codes = new Uint8Array(values.length);
  for (let i = 0; i < codes.length; i++) {
    const normal = ((words[i] + 0x7ffff + ((words[i] >>> 20) & 1)) >>> 20) - (120 << 3);
    // Below 2⁻⁶ the codes count steps of 2⁻⁹. Adding 2⁵² leaves a float64 no fraction, and so rounds with ties to even.
    codes[i] = (sizes[i] < 2 ** -6 ? sizes[i] * 512 + 2 ** 52 - 2 ** 52 : normal) | ((signs[i] >>> 24) & 0x80);
  }
  return codes;
}

export function fromE4m3(buffer: ArrayBufferLike, scale: number): Float32Array {
  const levels = Float32Array.from({ length: 256 }, (_, code) => {
    const [exponent, fraction] = [(code >> 3) & 15, code & 7];
    const size = exponent === 0 ? fraction / 512 : (8 + fraction) * 2 ** (exponent - 10);
    return (code & 0x80 ? -size : size) / scale;
  });
  return new Float32Array(new Uint8Array(buffer)).map((code) => levels[code]);
}

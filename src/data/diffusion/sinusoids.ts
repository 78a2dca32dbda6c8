/**
 * [sin xω | cos xω], with `width / 2` frequencies ω that fall from 1 towards 1/10,000, and reach it if `shift` is 1.
 * They are made on the host because WGSL's sin and cos promise little.
 */
export function sinusoids(x: number, width: number, shift = 0): Float32Array {
  const half = width / 2;
  const values = new Float32Array(width);
  for (let i = 0; i < half; i++) {
    const angle = x * 10_000 ** (-i / (half - shift));
    values[i] = Math.sin(angle);
    values[half + i] = Math.cos(angle);
  }
  return values;
}

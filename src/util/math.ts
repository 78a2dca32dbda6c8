/** Small arithmetic that every layer uses. */

export function ceilDiv(value: number, divisor: number): number {
  return Math.ceil(value / divisor);
}

export function roundUp(value: number, multiple: number): number {
  return ceilDiv(value, multiple) * multiple;
}

export function range(count: number): number[] {
  return Array.from({ length: count }, (_, index) => index);
}

export function sum(values: readonly number[]): number {
  return values.reduce((total, value) => total + value, 0);
}

export function product(values: readonly number[]): number {
  return values.reduce((total, value) => total * value, 1);
}

export interface Range {
  start: number;
  count: number;
}

/**
 * Cuts `total` items into `parts` nearly equal ranges, and gives range `index`. The first ranges take the remainder.
 */
export function evenPart(total: number, parts: number, index: number): Range {
  const [size, rest] = [Math.floor(total / parts), total % parts];
  return { start: index * size + Math.min(index, rest), count: size + Number(index < rest) };
}

/** What two ranges have in common. Its count is 0 if that is nothing. */
export function intersect(a: Range, b: Range): Range {
  const start = Math.max(a.start, b.start);
  return { start, count: Math.max(0, Math.min(a.start + a.count, b.start + b.count) - start) };
}

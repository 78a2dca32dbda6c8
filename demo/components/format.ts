/** Stands where a figure will be, so that the layout holds still when it arrives. */
export const UNKNOWN = "–";

const GROUPED = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });

export function count(value: number | undefined): string {
  return value === undefined ? UNKNOWN : GROUPED.format(value);
}

export function fixed(value: number | null | undefined, digits: number): string {
  return value?.toFixed(digits) ?? UNKNOWN;
}

export function percent(share: number | undefined): string {
  return share === undefined ? UNKNOWN : `${Math.round(100 * share)}%`;
}

export function bytes(value: number): string {
  if (value < 1024) return `${count(value)} B`;
  if (value >= 2 ** 40) return `${(value / 2 ** 40).toFixed(2)} TiB`;
  if (value >= 2 ** 30) return `${(value / 2 ** 30).toFixed(2)} GiB`;
  return value < 2 ** 20 ? `${count(value / 1024)} KiB` : `${(value / 2 ** 20).toFixed(1)} MiB`;
}

/** An untrained model writes any byte, so control characters and broken UTF-8 are shown as dots. */
export function printable(text: string): string {
  return text.replace(/(?!\n)[\p{C}\uFFFD]/gu, "·");
}

export function range(length: number): number[] {
  return Array.from({ length }, (_, index) => index);
}

export function sum(values: readonly number[]): number {
  return values.reduce((total, value) => total + value, 0);
}

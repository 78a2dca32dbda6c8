import { UNKNOWN } from "../components/format.ts";

const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const ROUNDED = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

export function compact(value: number | undefined): string {
  return value === undefined ? UNKNOWN : COMPACT.format(value);
}

export function duration(ms: number | undefined): string {
  if (ms === undefined) return UNKNOWN;
  return ms < 1000 ? `${ROUNDED.format(ms)} ms` : `${ROUNDED.format(ms / 1000)} s`;
}

export function days(value: number | undefined): string {
  return value === undefined ? UNKNOWN : ROUNDED.format(value);
}

export function flops(value: number): string {
  const power = Math.min(7, Math.floor(Math.log10(Math.max(1, value)) / 3));
  return `${ROUNDED.format(value / 1000 ** power)} ${["", ..."kMGTPEZ"][power]}FLOP`;
}

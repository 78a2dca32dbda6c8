/** A logarithmic axis that spans whole decades. */
export interface LogAxis {
  min: number;
  max: number;
  ticks: number[];
  place(value: number): number;
}

/** Holds all of `values`, with room to spare, between the pixels `from` and `to`. */
export function logAxis(values: readonly number[], from: number, to: number): LogAxis {
  const margin = 0.1;
  const low = Math.floor(Math.log10(Math.min(...values)) - margin);
  const high = Math.ceil(Math.log10(Math.max(...values)) + margin);
  return {
    min: 10 ** low,
    max: 10 ** high,
    ticks: Array.from({ length: high - low + 1 }, (_, index) => Number(`1e${low + index}`)),
    place: (value) => from + ((Math.log10(value) - low) / (high - low)) * (to - from),
  };
}

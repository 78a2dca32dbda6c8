import type { Profile, Share } from "../bench/profile.ts";
import { count, table } from "./output.ts";

export function describeProfile({ clock, kernelMs, byKernel, byLayer, peakBytes, largestTensors }: Profile): string {
  const times = (heading: string, shares: readonly Share[]): string =>
    table([
      [heading, "launches", "ms", "share"],
      ...shares.map(({ name, launches, ms }) => [
        name,
        count(launches),
        ms.toFixed(2),
        `${((100 * ms) / (kernelMs || 1)).toFixed(1)}%`,
      ]),
    ]);
  const method =
    clock === "timestamps" ? "by timestamp queries" : "by waiting for each, as this adapter has no timestamps";
  return [
    `The kernels of one step take ${kernelMs.toFixed(1)} ms over all ranks, ${method}.`,
    times("kernel", byKernel),
    times("part", byLayer),
    `The largest rank needs ${count(peakBytes / 1024)} KiB. The largest tensors that are live at one micro-batch's peak:`,
    table([["tensor", "KiB"], ...largestTensors.map(({ name, bytes }) => [name, count(bytes / 1024)])]),
  ].join("\n\n");
}

import { type AdapterSummary, requestAdapter, summarize } from "../gpu/adapter.ts";
import { range } from "../kernels/kernel.ts";

/**
 * A worker lets go of the GPU's driver some time after it is terminated, and in Deno a process that exits meanwhile
 * can crash. So we hold an adapter for good, which keeps the driver loaded, and a timer while workers wind down.
 */
const held: { adapter?: GPUAdapter; windingDown?: Promise<unknown> } = {};
const WIND_DOWN_MS = { base: 300, perWorker: 30 };

/** Resolves when it is safe to exit. */
export async function workersGone(): Promise<void> {
  await held.windingDown;
}

/** The adapter that workers will get. Call this before starting any. */
export async function probeAdapter(): Promise<AdapterSummary> {
  held.adapter ??= await requestAdapter();
  // A rank asks for the adapter's largest buffers, so these are the limits that its device will have.
  return summarize(held.adapter, { limits: held.adapter.limits } as GPUDevice);
}

/** `start` spells out the script's URL, for bundlers to find. `onCrash` hears of what a worker leaves uncaught. */
export function startWorkers(
  count: number,
  start: () => Worker,
  onCrash: (rank: number, error: Error) => void,
): Worker[] {
  return range(count).map((rank) => {
    const worker = start();
    worker.onerror = (event) => {
      event.preventDefault();
      onCrash(rank, new Error(event.message ?? "Its worker's script could not be loaded."));
    };
    return worker;
  });
}

export function terminateAll(workers: readonly Worker[]): void {
  for (const worker of workers) worker.terminate();
  const ms = WIND_DOWN_MS.base + WIND_DOWN_MS.perWorker * workers.length;
  held.windingDown = Promise.all([held.windingDown, new Promise((resolve) => setTimeout(resolve, ms))]);
}

/** For each of `count` ranks, its end of a channel to each of its peers. */
export function connect(count: number, peersOf: (rank: number) => number[]): Map<number, MessagePort>[] {
  const ports = range(count).map(() => new Map<number, MessagePort>());
  for (const [rank, own] of ports.entries()) {
    for (const peer of peersOf(rank).filter((other) => other > rank)) {
      const { port1, port2 } = new MessageChannel();
      own.set(peer, port1);
      ports[peer].set(rank, port2);
    }
  }
  return ports;
}

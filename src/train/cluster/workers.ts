/** Starts the Web Workers that ranks run in, connects them to each other, and ends them safely. */
import { type AdapterSummary, requestAdapter, summarize } from "../../gpu/adapter.ts";
import { atShutdown, endWorkerWithin, makeRoomForWorkers } from "../../gpu/shutdown.ts";
import { withWebWorkers } from "../../gpu/threads.ts";
import { range } from "../../util/math.ts";

/**
 * In Deno, a worker's thread goes on unloading the GPU's driver after the worker is gone, and gives no sign when it has
 * done. A process that exits meanwhile can crash. So we hold an adapter for good, which keeps the driver loaded, and a
 * timer, which ends nothing and only puts off the process's exit.
 */
const held: { adapter?: GPUAdapter; windingDown?: Promise<unknown> } = {};
const WIND_DOWN_MS = { base: 300, perWorker: 30 };

/** A thread that shuts down first ends the workers that it started. Each function here cancels that for one worker. */
const cancellers = new WeakMap<Worker, () => void>();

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
  makeRoomForWorkers();
  const workers: Worker[] = [];
  for (const rank of range(count)) {
    let worker: Worker;
    try {
      worker = withWebWorkers(start);
    } catch (error) {
      endWorkers(workers); // Those that did start would keep the program from exiting.
      throw error;
    }
    const cancel = atShutdown((patienceMs) => endWorkerWithin(worker, patienceMs));
    cancellers.set(worker, cancel);
    worker.onerror = (event) => {
      event.preventDefault();
      endWorkerWithin(worker, 0); // After an uncaught error it may never answer.
      onCrash(rank, new Error(event.message ?? "Its worker's script could not be loaded."));
    };
    workers.push(worker);
  }
  return workers;
}

/** Resolves when the workers have closed their devices. */
export async function endWorkers(workers: readonly Worker[]): Promise<void> {
  await Promise.all(workers.map((worker) => endWorkerWithin(worker)));
  for (const worker of workers) cancellers.get(worker)?.();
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

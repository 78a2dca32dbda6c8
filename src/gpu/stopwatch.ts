/** Times each dispatch: by timestamp queries, or where the adapter has none, by waiting for each in turn. */
import type { Gpu } from "./gpu.ts";
import type { Dispatch, Queue } from "./queue.ts";

export interface Lap {
  name: string;
  label: string;
  ms: number;
}

/** Metal has lost devices over a few thousand timed passes. */
const PASSES_PER_WAIT = 256;

export interface Stopwatch {
  readonly laps: Lap[];
  /** Whether the queue should be drained before the next dispatch. */
  readonly isFull: boolean;
  /** Returns the dispatch as it is to be encoded. */
  start(dispatch: Dispatch): Dispatch;
  /** After each wait. */
  collect(): Promise<void>;
}

export async function stopwatchFor(
  gpu: Gpu,
  useTimestamps = gpu.device.features.has("timestamp-query"),
): Promise<Stopwatch> {
  return useTimestamps ? timestamps(gpu.device) : wallClock(await idleWaitMs(gpu.queue));
}

/** What a wait costs when the GPU has nothing to do. */
export async function idleWaitMs(queue: Queue): Promise<number> {
  let shortest = Number.POSITIVE_INFINITY;
  for (let round = 0; round < 4; round++) {
    const start = performance.now();
    await queue.drain();
    shortest = Math.min(shortest, performance.now() - start);
  }
  return shortest;
}

function wallClock(waitMs: number): Stopwatch {
  const laps: Lap[] = [];
  let running: { dispatch: Dispatch; start: number } | undefined;
  return {
    laps,
    get isFull() {
      return running !== undefined;
    },
    start(dispatch) {
      running = { dispatch, start: performance.now() };
      return dispatch;
    },
    async collect() {
      if (!running) return;
      const { name, label } = running.dispatch;
      laps.push({ name, label, ms: Math.max(0, performance.now() - running.start - waitMs) });
      running = undefined;
    },
  };
}

function timestamps(device: GPUDevice): Stopwatch {
  const { QUERY_RESOLVE, COPY_SRC, COPY_DST, MAP_READ } = GPUBufferUsage;
  const size = 16 * PASSES_PER_WAIT;
  const querySet = device.createQuerySet({ type: "timestamp", count: 2 * PASSES_PER_WAIT });
  const resolved = device.createBuffer({ size, usage: QUERY_RESOLVE | COPY_SRC });
  const staging = device.createBuffer({ size, usage: MAP_READ | COPY_DST });
  const laps: Lap[] = [];
  const pending: Dispatch[] = [];
  return {
    laps,
    get isFull() {
      return pending.length === PASSES_PER_WAIT;
    },
    start(dispatch) {
      const index = 2 * (pending.push(dispatch) - 1);
      return {
        ...dispatch,
        timestampWrites: { querySet, beginningOfPassWriteIndex: index, endOfPassWriteIndex: index + 1 },
      };
    },
    async collect() {
      if (pending.length === 0) return;
      const encoder = device.createCommandEncoder();
      encoder.resolveQuerySet(querySet, 0, 2 * pending.length, resolved, 0);
      encoder.copyBufferToBuffer(resolved, 0, staging, 0, size);
      device.queue.submit([encoder.finish()]);
      await staging.mapAsync(GPUMapMode.READ);
      const nanoseconds = new BigInt64Array(staging.getMappedRange());
      for (const [index, { name, label }] of pending.splice(0).entries()) {
        laps.push({ name, label, ms: Math.max(0, Number(nanoseconds[2 * index + 1] - nanoseconds[2 * index]) / 1e6) });
      }
      staging.unmap();
    },
  };
}

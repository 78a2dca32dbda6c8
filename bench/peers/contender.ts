import type { AttentionTask, ClassifierTask, MatmulTask, StepTask } from "./tasks.ts";

/** Dense, row-major tensors by name. */
export type Results = Record<string, Float32Array>;

/** One task, with its inputs on the device. */
export interface Runner {
  /** Queues the task this many times, waits once by reading a few bytes back, and gives the milliseconds in all. */
  time(repetitions: number): Promise<number>;
  /** Only after `time`. */
  results(): Promise<Results>;
  close(): void | Promise<void>;
}

/** A library's ways to do one task, by name. All are timed and the fastest counts. A string says why it has none. */
export type Forms = Record<string, () => Runner | Promise<Runner>> | string;

export interface Contender {
  version?: string;
  /** What a reader should know about its figures in this runtime. */
  caveat?: string;
  steps(task: StepTask): Forms;
  classifier?(task: ClassifierTask): Forms;
  matmul(task: MatmulTask): Forms;
  attention(task: AttentionTask): Forms;
}

export async function elapsed(work: () => Promise<unknown>): Promise<number> {
  const started = performance.now();
  await work();
  return performance.now() - started;
}

export function median(values: readonly number[]): number {
  return values.toSorted((a, b) => a - b)[values.length >> 1];
}

export function mapValues<From, To>(record: Record<string, From>, change: (value: From) => To): Record<string, To> {
  return Object.fromEntries(Object.entries(record).map(([name, value]) => [name, change(value)]));
}

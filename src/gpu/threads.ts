/**
 * Web Workers in Node, which has worker threads instead. The two differ in little but spelling, so the rest of Shardlab
 * is written for Web Workers, and this file translates the few members that it uses.
 */
import type { Worker as Thread } from "node:worker_threads";
import { IS_NODE } from "../util/runtime.ts";
import { finishDawnCalls } from "./dawn-calls.ts";

/** A worker's line to the thread that started it. */
export type Parent = Pick<MessagePort, "postMessage" | "addEventListener" | "removeEventListener">;

interface ExitNotice {
  shardlabExits: Int32Array;
}

const EXIT_PATIENCE_MS = 10_000;
const running = new Set<Thread>();

/** Undefined outside a worker. */
export function parentOfThisThread(): Parent | undefined {
  if (IS_NODE) return (process.getBuiltinModule("node:worker_threads").parentPort as Parent | null) ?? undefined;
  return "WorkerGlobalScope" in globalThis ? (globalThis as unknown as Parent) : undefined;
}

/**
 * Node ends a thread at once if it leaves an error uncaught, or if the program exits, which is too soon for Dawn. A
 * worker's script calls this to put off both until its calls to Dawn have finished. See dawn-calls.ts.
 */
export function endOnlyAfterDawn(): void {
  if (!IS_NODE) return;
  const crash = async (error: unknown): Promise<void> => {
    await finishDawnCalls();
    process.off("uncaughtException", crash);
    process.nextTick(() => {
      throw error;
    });
  };
  process.on("uncaughtException", crash);
  parentOfThisThread()?.addEventListener("message", async ({ data }: MessageEvent<Partial<ExitNotice> | undefined>) => {
    if (!data?.shardlabExits) return;
    await finishDawnCalls();
    Atomics.store(data.shardlabExits, 0, 1);
    Atomics.notify(data.shardlabExits, 0);
  });
}

/** A program that is exiting can await nothing, so it blocks on a flag in shared memory, which the thread raises. */
function warnThreadsOfExit(): void {
  const deadline = Date.now() + EXIT_PATIENCE_MS;
  const flags = [...running].map((thread) => {
    const flag = new Int32Array(new SharedArrayBuffer(4));
    thread.postMessage({ shardlabExits: flag } satisfies ExitNotice);
    return flag;
  });
  for (const flag of flags) Atomics.wait(flag, 0, 0, deadline - Date.now());
}

/**
 * Calls `start`, which says `new Worker(...)`, since that is the form that bundlers look for. Node has the class only
 * for the length of the call, because other libraries would take a lasting one as a sign of a browser.
 */
export function withWebWorkers(start: () => Worker): Worker {
  if (!IS_NODE || "Worker" in globalThis) return start();
  Reflect.set(globalThis, "Worker", ThreadAsWorker);
  try {
    return start();
  } finally {
    Reflect.deleteProperty(globalThis, "Worker");
  }
}

class ThreadAsWorker extends EventTarget {
  onerror: ((event: Event & { message: string }) => void) | null = null;
  private readonly thread: Thread;

  constructor(script: URL) {
    super();
    const { Worker } = process.getBuiltinModule("node:worker_threads");
    // A thread inherits Node's flags, and under `node --input-type=module -e` it would refuse to start from a file.
    const importing = `import ${JSON.stringify(String(script))};`;
    this.thread = new Worker(new URL(`data:text/javascript,${encodeURIComponent(importing)}`));
    this.thread.on("message", (data: unknown) => this.dispatchEvent(new MessageEvent("message", { data })));
    this.thread.on("error", (error) => this.onerror?.(Object.assign(new Event("error"), { message: String(error) })));
    if (!process.listeners("exit").includes(warnThreadsOfExit)) process.on("exit", warnThreadsOfExit);
    running.add(this.thread);
    this.thread.on("exit", () => running.delete(this.thread));
  }

  postMessage(...message: Parameters<Thread["postMessage"]>): void {
    this.thread.postMessage(...message);
  }

  /** Unlike a Web Worker's, this resolves when the thread is gone. */
  async terminate(): Promise<void> {
    await this.thread.terminate();
  }
}

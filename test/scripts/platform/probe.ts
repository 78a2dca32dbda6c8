import { wrap } from "comlink";
import type { RoundTrip } from "./worker.ts";

/** Uses WebGPU here and in a module worker. The same file runs in Deno and, bundled, in the browser. */
export async function probe(): Promise<{ hasAdapter: boolean; fromWorker: number[] }> {
  const worker = new Worker(new URL("./worker.ts", import.meta.url), { type: "module" });
  try {
    const hasAdapter = (await navigator.gpu.requestAdapter()) !== null;
    return { hasAdapter, fromWorker: await wrap<RoundTrip>(worker)([1, 2, 3]) };
  } finally {
    worker.terminate();
  }
}

import { wrap } from "comlink";
import { afterAll, afterEach, vi } from "vitest";
import { terminateAll, workersGone } from "../../src/train/workers.ts";

/**
 * Loading a worker's code costs more than most of these runs do, so in the calling file a run takes over the workers of
 * earlier ones. Each rank still opens a device of its own. Call it once, at the top of a file whose workers all run
 * the same script and are made to fail by no test.
 */
export function reuseWorkers(): void {
  // The ranks fill the cores already, and handing their tiny dispatches to lavapipe's threads costs a fifth more.
  vi.stubEnv("LP_NUM_THREADS", "0");

  const idle: Worker[] = [];
  const Fresh = Worker;
  // It is called with `new`, which an arrow function refuses.
  function Reused(url, options) {
    const worker = idle.pop() ?? new Fresh(url, options);
    worker.terminate = () => void idle.push(worker);
    // Comlink tells a worker to stop listening once its last proxy is collected.
    worker.proxy ??= wrap(worker);
    return worker;
  }
  vi.stubGlobal("Worker", Reused);

  function endIdle() {
    for (const worker of idle) worker.terminate = Fresh.prototype.terminate;
    terminateAll(idle.splice(0));
    return workersGone();
  }
  // A failed run may leave its workers stuck.
  afterEach(({ task }) => (task.result?.state === "fail" ? endIdle() : undefined));
  afterAll(endIdle);
}

/**
 * How every worker is ended. `terminate()` alone stops a worker wherever it is, and that does harm: Deno can crash with
 * a device in use, and Chromium may never free a worker that is ended while its own workers are going. So ending is a
 * handshake:
 *
 *   parent                                  worker
 *   asks it to end  ─────────────────────►  closes its devices, and ends its own workers in this same way
 *                   ◄─────────────────────  takes a Web Lock, and answers
 *   terminates it
 *   waits for the lock, which the runtime hands on only once the worker is gone
 */

/** A worker that is stuck in a loop never answers. Each level gets half of its parent's time, so it gives up first. */
const PATIENCE_MS = 3000;

interface Request {
  shardlabEnds: { lock: string; patienceMs: number; answer: MessagePort };
}

type Release = (patienceMs: number) => Promise<void>;

/** What this thread must put down before it ends. */
const releases = new Set<Release>();
const endings = new WeakMap<Worker, Promise<void>>();
let hasBeenAsked = false;

/** Has `release` run if this thread is asked to end. Call the result once there is no more need. */
export function atShutdown(release: Release): () => void {
  releases.add(release);
  return () => void releases.delete(release);
}

/** A worker that started now would miss the handshake. */
export function checkNotEnding(): void {
  if (hasBeenAsked) throw new Error("This worker is being ended.");
}

/** Ends a worker whose script has called `listenForEnd`, and resolves when it is gone. */
export function endWorker(worker: Worker): Promise<void> {
  return endWorkerWithin(worker, 2 * PATIENCE_MS);
}

export function endWorkerWithin(worker: Worker, patienceMs = PATIENCE_MS): Promise<void> {
  const ending = endings.get(worker) ?? shakeHands(worker, patienceMs);
  endings.set(worker, ending);
  return ending;
}

async function shakeHands(worker: Worker, patienceMs: number): Promise<void> {
  const lock = `shardlab worker ${Math.random()}`;
  const { port1, port2: answer } = new MessageChannel();
  const answered = Promise.withResolvers<unknown>();
  const timer = setTimeout(answered.resolve, patienceMs);
  port1.onmessage = answered.resolve;
  worker.postMessage({ shardlabEnds: { lock, patienceMs: patienceMs / 2, answer } } satisfies Request, [answer]);
  await answered.promise;
  clearTimeout(timer);
  port1.close();
  worker.terminate();
  // A page that is not served securely has no locks, but it has no WebGPU either.
  await navigator.locks?.request(lock, { signal: AbortSignal.timeout(PATIENCE_MS) }, () => {}).catch(() => {});
}

/** The worker's half. Call it at the top of the worker's script, before anything else listens for messages. */
export function listenForEnd(): void {
  addEventListener("message", async (event: MessageEvent<Partial<Request> | undefined>) => {
    if (!event.data?.shardlabEnds) return;
    event.stopImmediatePropagation();
    const { lock, patienceMs, answer } = event.data.shardlabEnds;
    hasBeenAsked = true;
    await Promise.allSettled([...releases].map((release) => release(patienceMs)));
    const answerAndHold = (): Promise<never> => {
      answer.postMessage("ready");
      return new Promise(() => {});
    };
    await (navigator.locks?.request(lock, answerAndHold) ?? answerAndHold());
  });
}

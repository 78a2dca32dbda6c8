/**
 * How every worker is ended. `terminate()` alone stops a worker wherever it is, and Deno can crash if a device is in
 * use there. So ending is a handshake:
 *
 *   parent                                  worker
 *   asks it to end  ─────────────────────►  closes its devices, and asks the same of its own workers
 *                   ◄─────────────────────  takes a Web Lock, and answers
 *   terminates it, which ends its workers
 *   waits for the lock, which the runtime hands on only once the worker is gone
 *
 * Chromium may never free a worker that is terminated just after it has terminated one of its own. So a worker does not
 * terminate those of its workers that have answered. They stay idle until it ends, or until it starts others.
 */
import { finishDawnCalls, hasDawnCalls } from "./dawn-calls.ts";
import { parentOfThisThread } from "./threads.ts";

/** A worker that is stuck in a loop never answers. Each level gets half of its parent's time, so it gives up first. */
const PATIENCE_MS = 3000;
/** A worker says at once if it must wait for Dawn, which may be compiling. See dawn-calls.ts. */
const PATIENCE_FOR_DAWN_MS = 60_000;

interface Request {
  shardlabEnds: { lock: string; patienceMs: number; answer: MessagePort };
}

type Release = (patienceMs: number) => Promise<void>;

/** What this thread must close before it ends, such as its devices and its own workers. */
const releases = new Set<Release>();
const endings = new WeakMap<Worker, Promise<void>>();
const idleWorkers: Worker[] = [];
let state: "has no parent" | "listening" | "asked to end" = "has no parent";

/** Arranges for `release` to run if this thread is asked to end. The function that it returns cancels that. */
export function atShutdown(release: Release): () => void {
  releases.add(release);
  return () => void releases.delete(release);
}

/**
 * Call this before starting workers. It terminates the idle ones, and throws if this thread has been asked to end,
 * since a worker that started then would miss the handshake.
 */
export function makeRoomForWorkers(): void {
  if (state === "asked to end") throw new Error("This worker is being ended.");
  for (const worker of idleWorkers.splice(0)) worker.terminate();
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
  const outcome = Promise.withResolvers<boolean>();
  let timer = setTimeout(() => outcome.resolve(false), patienceMs);
  port1.onmessage = ({ data }: MessageEvent<"ready" | "waiting for Dawn">) => {
    if (data === "ready") return outcome.resolve(true);
    clearTimeout(timer);
    timer = setTimeout(() => outcome.resolve(false), PATIENCE_FOR_DAWN_MS);
  };
  worker.postMessage({ shardlabEnds: { lock, patienceMs: patienceMs / 2, answer } } satisfies Request, [answer]);
  const hasAnswered = await outcome.promise;
  clearTimeout(timer);
  port1.close();
  if (state === "asked to end" || (state === "listening" && hasAnswered)) return void idleWorkers.push(worker);
  await worker.terminate(); // In Node, this itself waits until the worker is gone.
  // A page that is not served securely has no locks, but it has no WebGPU either.
  await navigator.locks?.request(lock, { signal: AbortSignal.timeout(PATIENCE_MS) }, () => {}).catch(() => {});
}

/** The worker's half. Call it at the top of the worker's script, before anything else listens for messages. */
export function listenForEnd(): void {
  state = "listening";
  parentOfThisThread()?.addEventListener("message", async (event: MessageEvent<Partial<Request> | undefined>) => {
    if (!event.data?.shardlabEnds) return;
    event.stopImmediatePropagation();
    const { lock, patienceMs, answer } = event.data.shardlabEnds;
    state = "asked to end";
    const releasing = Promise.allSettled([...releases].map((release) => release(patienceMs)));
    if (hasDawnCalls()) answer.postMessage("waiting for Dawn");
    await releasing;
    await finishDawnCalls();
    const answerAndHold = (): Promise<never> => {
      answer.postMessage("ready");
      return new Promise(() => {});
    };
    await (navigator.locks?.request(lock, answerAndHold) ?? answerAndHold());
  });
}

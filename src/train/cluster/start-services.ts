/**
 * Starts workers that offer the service in service.ts, and sees that the user's plugins reach them. A worker can import
 * a plugin by its URL. But a bundler gives each worker its own copy of Shardlab, and only a plugin that is bundled with
 * that copy can add to it. So a page hands us a factory for workers whose script it has written itself.
 */
import { type Remote, wrap } from "comlink";
import { InputError } from "../../errors.ts";
import { loadedPlugins } from "./plugins.ts";
import { SERVING, type Service } from "./service.ts";
import { endWorkers, startWorkers } from "./workers.ts";

export interface Services {
  /** Each resolves when its worker has loaded the plugins. */
  services: Promise<Remote<Service>>[];
  /** Resolves when the workers have closed their devices. */
  end(): Promise<void>;
}

const EXAMPLE = '() => new Worker(new URL("./worker.js", import.meta.url), { type: "module" })';
const LOADING_SECONDS = 30;

let factory: (() => Worker) | undefined;
const madeByFactory = new WeakSet<Worker>();

/** Has every later rank, and the tuner, run in a worker from `start`. That worker's script must call `serveWorker`. */
export function setWorkerFactory(start: () => Worker): void {
  if (typeof start !== "function") throw new InputError(`setWorkerFactory needs a function, such as ${EXAMPLE}.`);
  factory = start;
}

export function workersHavePlugins(): boolean {
  return factory !== undefined || loadedPlugins().length > 0;
}

export function startServices(count: number, onCrash: (index: number, error: Error) => void): Services {
  const workers = startWorkers(count, startWorker, onCrash);
  const ended = new AbortController();
  const services = workers.map(async (worker) => {
    if (madeByFactory.has(worker)) await untilServing(worker, ended.signal);
    const service = wrap<Service>(worker);
    await service.loadPlugins(loadedPlugins());
    return service;
  });
  const end = (): Promise<void> => {
    ended.abort();
    return endWorkers(workers);
  };
  return { services, end };
}

function startWorker(): Worker {
  if (!factory) return new Worker(new URL("./rank-worker.ts", import.meta.url), { type: "module" });
  const worker = factory();
  if (typeof worker?.addEventListener !== "function" || madeByFactory.has(worker)) {
    throw new InputError(
      `The function given to setWorkerFactory must return a new Worker each time, as ${EXAMPLE} does.`,
    );
  }
  madeByFactory.add(worker);
  return worker;
}

/** A user's script may await something before it calls `serveWorker`, and a request sent meanwhile would be lost. */
function untilServing(worker: Worker, ended: AbortSignal): Promise<void> {
  const { promise, resolve, reject } = Promise.withResolvers<void>();
  const fault = `A worker from setWorkerFactory has not called serveWorker() after ${LOADING_SECONDS} s. Its script must.`;
  const timer = setTimeout(() => reject(new InputError(fault)), 1000 * LOADING_SECONDS);
  ended.addEventListener("abort", () => clearTimeout(timer));
  worker.addEventListener("message", ({ data }) => data === SERVING && resolve());
  return promise.finally(() => clearTimeout(timer));
}

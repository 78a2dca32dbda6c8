/** All the work happens in workers, so the page never waits for it, and a hidden tab does not slow it down. */
import { proxy, type Remote, wrap } from "comlink";
import { endWorker, type TuningCache } from "../../src/index.ts";
import { recall, store } from "../shell/preferences.ts";

/** What a call rejects with once its engine has been ended. */
export class Ended extends Error {}

/** Ending a worker also ends the ranks that it started, and frees their devices, whatever they are in the middle of. */
export class Engine<Api> {
  private readonly remote: Remote<Api>;
  private readonly ended = Promise.withResolvers<never>();

  constructor(private readonly worker: Worker) {
    this.remote = wrap<Api>(worker);
    this.ended.promise.catch(() => {});
    worker.onerror = ({ message }) => this.ended.reject(new Error(message || "A worker's code could not be loaded."));
  }

  call<T>(request: (remote: Remote<Api>) => Promise<T>): Promise<T> {
    return Promise.race([this.ended.promise, request(this.remote)]);
  }

  /** Its calls reject at once. It settles when the worker is gone. */
  end(): Promise<void> {
    this.ended.reject(new Ended());
    return endWorker(this.worker);
  }
}

/** Workers have no localStorage, so they reach the page's. A browser that refuses to store the winners is reported. */
export function tuningCache(): TuningCache {
  return proxy({ read: async () => recall("tuning"), write: async (text: string) => store("tuning", text) });
}

let holder: { giveWay(): void } | undefined;

/** Two jobs at once would spoil each other's timings, so starting one pauses or stops the other. */
export function claimAdapter(claimant: { giveWay(): void }): void {
  if (holder !== claimant) holder?.giveWay();
  holder = claimant;
}

/**
 * What a worker offers to the thread that started it, through Comlink's remote calls. Ranks and the tuner share one
 * service, so that a user who writes the worker's script, to put plugins in it, has only one to write.
 */
import { expose, type ProxyMarked, proxy } from "comlink";
import { InputError } from "../../errors.ts";
import { FAMILIES } from "../../families.ts";
import { listenForEnd } from "../../gpu/shutdown.ts";
import { endOnlyAfterDawn, parentOfThisThread } from "../../gpu/threads.ts";
import { runTuner } from "../tuning/tuner.ts";
import { loadPlugin } from "./plugins.ts";
import { RankOpener } from "./rank-opener.ts";

/** The message with which a worker says that it is listening. */
export const SERVING = "shardlab is serving";

const service = {
  async loadPlugins(urls: readonly string[]): Promise<void> {
    for (const url of urls) await loadPlugin(url);
  },
  openerFor(modelType: string): RankOpener & ProxyMarked {
    if (FAMILIES.has(modelType)) return proxy(new RankOpener());
    throw new InputError(
      `The workers have been given plugins, but none that defines the model "${modelType}". Define it in one of ` +
        "them. Or call neither loadPlugin nor setWorkerFactory, and the ranks will run in this thread.",
    );
  },
  tune: runTuner,
};

export type Service = typeof service;

/** Makes this worker serve as a rank or as the tuner. Call it once, after the worker's plugins have loaded. */
export function serveWorker(): void {
  const parent = parentOfThisThread();
  if (!parent) {
    throw new InputError("serveWorker() belongs in the script of a worker. This thread should call setWorkerFactory.");
  }
  listenForEnd();
  endOnlyAfterDawn();
  expose(service, parent);
  parent.postMessage(SERVING);
}

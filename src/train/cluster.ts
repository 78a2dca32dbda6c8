/** The workers of a run, seen from outside. */
import { type Remote, wrap } from "comlink";
import { InputError } from "../errors.ts";
import { requestAdapter } from "../gpu/adapter.ts";
import type { Rank, RankSetup, RankSummary } from "./rank.ts";
import type { RankOpener } from "./rank-worker.ts";

/**
 * Held for good. Otherwise the last worker to end unloads the GPU's driver, and in Deno that crashes a process
 * which is exiting at the same moment.
 */
const pinned: { adapter?: GPUAdapter } = {};

export class Cluster {
  summary!: RankSummary;
  private isClosed = false;
  private rank!: Remote<Rank>;
  private readonly worker = new Worker(new URL("./rank-worker.ts", import.meta.url), { type: "module" });
  private readonly crashed = new Promise<never>((_, reject) => {
    this.worker.onerror = (event) => {
      event.preventDefault();
      reject(new Error(`The worker failed: ${event.message ?? "its script could not be loaded"}`));
    };
  });

  static async open(setup: RankSetup): Promise<Cluster> {
    pinned.adapter ??= await requestAdapter();
    const cluster = new Cluster();
    try {
      cluster.rank = (await cluster.settle(wrap<RankOpener>(cluster.worker).open(setup))) as Remote<Rank>;
      cluster.summary = await cluster.call((rank) => rank.summary);
      return cluster;
    } catch (error) {
      cluster.worker.terminate();
      throw error;
    }
  }

  call<T>(request: (rank: Remote<Rank>) => Promise<T>): Promise<T> {
    return this.isClosed ? Promise.reject(new Error("This model has been closed.")) : this.settle(request(this.rank));
  }

  async close(): Promise<void> {
    if (this.isClosed) return;
    this.isClosed = true;
    await this.settle(this.rank.close()).finally(() => this.worker.terminate());
  }

  private settle<T>(reply: Promise<T>): Promise<T> {
    return Promise.race([reply, this.crashed]).catch((error: Error) => {
      // An error keeps its name between workers, but not its class.
      throw error.name === "InputError" ? new InputError(error.message) : error;
    });
  }
}

/**
 * The ranks of a run, as the trainer sees them. The cluster starts a worker for each rank, or one for all of them under
 * `parallel.transport=shared`, and sends every rank the same requests, through Comlink's remote calls. Tensors do not
 * pass through here: ranks send them straight to each other. rank-threads.ts says when ranks do without workers.
 */
import { type Remote, transfer } from "comlink";
import { InputError, messageOf } from "../../errors.ts";
import { architectureOf } from "../../families.ts";
import { abortable } from "../../gpu/abortable.ts";
import type { Totals } from "../../graph/metric-accumulator.ts";
import type { WeightSpec } from "../../graph/weights.ts";
import type { Pinned } from "../../kernels/tuning.ts";
import { countWorkers, type Layout } from "../../parallel/layout.ts";
import { nameOf, peersOf, ranksAlong } from "../../parallel/mesh.ts";
import { checkUnshared } from "../../parallel/pipeline.ts";
import type { Recording } from "../../parallel/transport/recorder.ts";
import { range } from "../../util/math.ts";
import { treatmentOf, weightSpecs } from "../blocks.ts";
import type { Rank, RankSetup, RankSummary, StepReport } from "./rank.ts";
import { type RankThreads, startRankThreads } from "./rank-threads.ts";
import { type CompileListener, Watchdog } from "./watchdog.ts";
import { connect, probeAdapter } from "./workers.ts";

/** One step, over all the ranks. */
export interface StepResult {
  totals: Totals;
  /** By the rank that sent the most. */
  bytesSent: number;
  recordings: Recording[];
}

export class Cluster {
  summaries: RankSummary[] = [];
  /** The whole model's tensors, in the order that files hold them. */
  readonly specs: WeightSpec[];
  /** The tensors that are not frozen. */
  readonly trained: WeightSpec[];
  readonly pinned: Pinned;
  private readonly layout: Layout;
  private readonly watchdog: Watchdog;
  private readonly threads: RankThreads;
  private readonly ranks: Remote<Rank>[] = [];
  /**
   * Aborts at the first failure, or on closing. One rank's failure leaves the others waiting for it, so it ends all.
   */
  private readonly ended = new AbortController();
  private closing: Promise<void> | undefined;

  private constructor({ recipe, pinned = {} }: RankSetup, listener: CompileListener) {
    this.pinned = pinned;
    this.layout = recipe.parallel;
    this.specs = weightSpecs(recipe.model, recipe.lora);
    this.trained = this.specs.filter((spec) => !treatmentOf(recipe, spec).isFrozen);
    this.watchdog = new Watchdog(recipe.trainer.stallSeconds, listener);
    this.threads = startRankThreads(recipe, (rank, error) => this.fail(rank, error));
  }

  static async open({ onCompiling, onFallback, ...setup }: RankSetup & CompileListener): Promise<Cluster> {
    await probeAdapter();
    const cluster = new Cluster(setup, { onCompiling, onFallback });
    const share = {
      ...setup,
      mayFallBack: onFallback !== undefined,
      hostMemory: setup.hostMemory && setup.hostMemory / countWorkers(cluster.layout),
    };
    const opening =
      cluster.layout.transport === "shared" ? cluster.openOnOneDevice(share) : cluster.openOnOwnDevices(share);
    cluster.ranks.push(...(await cluster.settle(opening)));
    cluster.summaries = await cluster.all((rank) => rank.summary);
    try {
      const stages = ranksAlong(cluster.layout, 0, ["pp"]).map((rank) => cluster.summaries[rank].pieces);
      const { model } = setup.recipe;
      checkUnshared(
        stages.map((pieces) => pieces.map(({ spec }) => spec.name)),
        architectureOf(model).sharding(model),
      );
    } catch (error) {
      await cluster.close();
      throw error;
    }
    return cluster;
  }

  /** A cluster also closes itself when a rank fails. */
  get isClosed(): boolean {
    return this.closing !== undefined;
  }

  /** Asks every rank at once. */
  all<T>(request: (rank: Remote<Rank>, index: number) => Promise<T>): Promise<T[]> {
    return this.closing ? Promise.reject(this.ended.signal.reason) : this.settle(this.ranks.map(request));
  }

  /** Has every rank take some steps, and adds up their reports on each. */
  async steps(request: (rank: Remote<Rank>) => Promise<StepReport[]>): Promise<StepResult[]> {
    const byRank = await this.all(request);
    return byRank[0].map((_, step) => {
      const reports = byRank.map((ofRank) => ofRank[step]);
      const totals: Totals = {};
      for (const [name, values] of reports.flatMap((report) => Object.entries(report.totals))) {
        totals[name] = values.map((value, index) => value + (totals[name]?.[index] ?? 0));
      }
      const bytesSent = Math.max(...reports.map((report) => report.bytesSent));
      return { totals, bytesSent, recordings: reports.flatMap(({ recording }) => recording ?? []) };
    });
  }

  close(): Promise<void> {
    this.ended.abort(new Error("This model has been closed."));
    this.closing ??= this.threads.end().finally(() => this.watchdog.close());
    return this.closing;
  }

  private openOnOwnDevices(setup: RankSetup): Promise<Remote<Rank>>[] {
    const allPeers = connect(countWorkers(this.layout), (rank) => peersOf(this.layout, rank));
    return allPeers.map(async (peers, rank) => {
      const lines = { rank, peers, watchdog: this.watchdog.connect() };
      const opener = await this.threads.openerFor(rank);
      return (await opener.open(setup, transfer(lines, [lines.watchdog, ...peers.values()]))) as Remote<Rank>;
    });
  }

  private openOnOneDevice(setup: RankSetup): Promise<Remote<Rank>>[] {
    return range(countWorkers(this.layout)).map(async (rank) => {
      const watchdog = this.watchdog.connect();
      const opener = await this.threads.openerFor(rank);
      return (await opener.openShared(setup, transfer({ rank, watchdog }, [watchdog]))) as Remote<Rank>;
    });
  }

  /** Waits for every rank's reply. If a rank fails or stalls, it closes the cluster and throws. */
  private async settle<T>(replies: readonly Promise<T>[]): Promise<T[]> {
    const pending = new Set(replies.keys());
    for (const [rank, reply] of replies.entries()) {
      reply.then(
        () => pending.delete(rank),
        (error) => this.fail(rank, error),
      );
    }
    const stopWatching = this.watchdog.watch(pending, (rank, error) => this.fail(rank, error));
    try {
      // `ended` hears of a failure first, so its error is the one that names the rank.
      return await abortable(Promise.all(replies), this.ended.signal);
    } catch (error) {
      await this.close();
      throw error;
    } finally {
      stopWatching();
    }
  }

  /** Without a `rank`, the failure is that of the worker that all the ranks share. */
  private fail(rank: number | undefined, error: unknown): void {
    // An error keeps its name between workers, but not its class.
    const Kind = (error as Error | undefined)?.name === "InputError" ? InputError : Error;
    const place = rank === undefined ? "the ranks' shared worker" : nameOf(this.layout, rank);
    const where = countWorkers(this.layout) > 1 ? `The run failed on ${place}. ` : "";
    this.ended.abort(Object.assign(new Kind(where + messageOf(error)), { cause: error }));
  }
}

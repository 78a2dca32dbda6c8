/**
 * The link between the training loop (trainer.ts) and the step (step.ts). The trainer asks for steps by number. The
 * `Stepper` makes each one's global batch and learning rate, and sends them to every rank, where `Rank.train` in
 * cluster/rank.ts calls `trainStep`. It then turns the sums that the ranks report into metrics.
 *
 * The batch and the rate both follow from the step's number and the recipe alone. So there is no state of a data loader
 * or a scheduler to save, and a resumed run sees just the batches that an unbroken one would.
 */

import type { Batch, Rows } from "../data/batch.ts";
import { sampleOrder } from "../data/order.ts";
import { CLIP_METRIC } from "../graph/metric-accumulator.ts";
import { learningRate } from "../optim/schedule.ts";
import type { RankEvent } from "../parallel/transport/recorder.ts";
import { range } from "../util/math.ts";
import { gather } from "./checkpoint/whole-tensors.ts";
import type { Cluster, StepResult } from "./cluster/cluster.ts";
import type { StepRequest } from "./cluster/rank.ts";
import { metricsOf, type StepMetrics } from "./metrics/metrics.ts";
import { addFigures, type Monitor } from "./metrics/monitors.ts";
import type { Recipe } from "./recipe/fields.ts";

/** A first forward pass that is shorter than this may have been mostly compiling, so it is timed again. */
const LONGEST_COMPILE_MS = 30_000;

export interface TakenStep {
  metrics: StepMetrics;
  events: RankEvent[];
}

export class Stepper {
  private readonly readsGradients: boolean;
  /** The batches that `trainer.prefetch` has made for the steps to come. */
  private readonly ahead = new Map<number, Batch>();

  constructor(
    private readonly recipe: Recipe,
    private readonly rows: Rows,
    private readonly cluster: Cluster,
    private readonly monitors: readonly Monitor[],
  ) {
    this.readsGradients = monitors.some(({ onGradient }) => onGradient);
  }

  /** The global batch of a step. Steps count from 1. */
  async batchAt(step: number): Promise<Batch> {
    const { data, trainer } = this.recipe;
    const order = { size: this.rows.size, seed: trainer.seed, shuffle: data.shuffle };
    return { ...(await this.rows.batch(sampleOrder(order, (step - 1) * data.globalBatch, data.globalBatch))), step };
  }

  /**
   * Takes up to `most` steps from `first` on, and records a timeline for those up to `lastRecorded`. A step whose
   * gradients a monitor watches is taken alone, so a burst ends just before one.
   */
  async take(first: number, most: number, lastRecorded: number): Promise<TakenStep[]> {
    const { recipe, cluster } = this;
    const started = performance.now();
    const watched = range(most).findIndex((offset) => this.isWatched(first + offset));
    const steps = range(watched < 0 ? most : Math.max(1, watched)).map((offset) => first + offset);
    const requests = await Promise.all(steps.map((step) => this.requestFor(step, step <= lastRecorded)));
    const taking =
      watched === 0
        ? this.takeWatched(requests[0])
        : cluster.steps((rank) => rank.train(requests)).then((results) => ({ results, figures: {}, pausedMs: 0 }));
    const [{ results, figures, pausedMs }] = await Promise.all([
      taking,
      this.prefetch(first + steps.length, steps.length),
    ]);
    const stepMs = (performance.now() - started - pausedMs) / requests.length;
    return results.map((result, index) => {
      const metrics = metricsOf(recipe, cluster.summaries, { ...requests[index], step: steps[index], stepMs }, result);
      addFigures(metrics, figures);
      return { metrics, events: result.recordings.flatMap(({ events }) => events) };
    });
  }

  /**
   * Estimates a step's time from a forward pass. A linear layer's backward pass takes two more matmuls, or one if its
   * weight is frozen, and activation checkpointing repeats the forward pass.
   */
  async guessStepMs(step: number): Promise<number> {
    const batch = await this.batchAt(step);
    const time = async (): Promise<number> => {
      const started = performance.now();
      await this.cluster.steps((rank) => rank.evaluate([batch]));
      return performance.now() - started;
    };
    const first = await time();
    const { lora, trainer } = this.recipe;
    const passes = (lora.rank > 0 ? 2.3 : 3) + Number(trainer.recompute);
    return passes * (first > LONGEST_COMPILE_MS ? first : await time());
  }

  private async requestFor(step: number, isRecorded: boolean): Promise<StepRequest> {
    const batch = this.ahead.get(step) ?? (await this.batchAt(step));
    this.ahead.delete(step);
    return { batch, lr: learningRate(this.recipe, step), isRecorded };
  }

  /**
   * Makes the next batches while the ranks are busy, as a `DataLoader`'s workers do. A batch that cannot be made is left
   * for its own step, so that the steps before it are not lost.
   */
  private async prefetch(first: number, count: number): Promise<void> {
    const { prefetch, steps } = this.recipe.trainer;
    if (!prefetch) return;
    const wanted = range(count)
      .map((offset) => first + offset)
      .filter((step) => step <= steps && !this.ahead.has(step));
    await Promise.allSettled(wanted.map(async (step) => this.ahead.set(step, await this.batchAt(step))));
  }

  private isWatched(step: number): boolean {
    const { logEvery, steps } = this.recipe.trainer;
    return this.readsGradients && (step % logEvery === 0 || step === steps);
  }

  /**
   * Takes one step in two halves, and shows the gradients to the monitors in between, before the update zeroes them.
   */
  private async takeWatched(
    request: StepRequest,
  ): Promise<{ results: StepResult[]; figures: Record<string, Record<string, number>>; pausedMs: number }> {
    const { cluster } = this;
    const [before] = await cluster.steps((rank) => rank.train([{ ...request, only: "gradient" }]));
    const paused = performance.now();
    const figures: Record<string, Record<string, number>> = {};
    const names = cluster.trained.map(({ name }) => name).values();
    try {
      for await (const values of gather(cluster, "gradients")) {
        const name = names.next().value as string;
        const found = this.monitors.flatMap((monitor) => Object.entries(monitor.onGradient?.(name, values) ?? {}));
        for (const [figure, value] of found) {
          figures[figure] ??= {};
          figures[figure][name] = value;
        }
      }
    } catch (error) {
      await cluster.all((rank) => rank.discardGradients()); // Otherwise a retry would add to these gradients.
      throw error;
    }
    const pausedMs = performance.now() - paused;
    const [after] = await cluster.steps((rank) => rank.train([{ ...request, only: "update" }]));
    const totals = { ...before.totals, [CLIP_METRIC]: after.totals[CLIP_METRIC] };
    const recordings = [...before.recordings, ...after.recordings];
    return { results: [{ ...after, totals, recordings }], figures, pausedMs };
  }
}

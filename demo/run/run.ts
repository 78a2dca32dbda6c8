/** The state of the page's training run. Components read its signals and call `start` and `stop`. */
import { batch, computed, type ReadonlySignal, signal } from "@preact/signals";
import type { StepMetrics, Trainer } from "../../src/index.ts";
import { type Problem, problemOf } from "./problem.ts";
import { type Sample, Sampler } from "./sampler.ts";

export type Phase = "idle" | "preparing" | "training" | "stopping" | "stopped" | "finished" | "failed";

/** What is known once the model is on the GPU. */
export type Setup = Pick<Trainer, "adapter" | "parameters"> & { steps: number; workers: number };

interface Model {
  trainer: Trainer;
  sampler: Sampler;
}

export class Run {
  readonly phase = signal<Phase>("idle");
  readonly setup = signal<Setup | undefined>();
  readonly history = signal<readonly StepMetrics[]>([]);
  readonly sample = signal<Sample | undefined>();
  readonly isSampling = signal(false);
  readonly problem = signal<Problem | undefined>();
  readonly canStop: ReadonlySignal<boolean> = computed(() => ["preparing", "training"].includes(this.phase.value));
  readonly canStart: ReadonlySignal<boolean> = computed(() => !this.canStop.value && this.phase.value !== "stopping");

  /** Holds a worker from the first Start until the run ends or fails. */
  private model: Model | undefined;
  private stopper = new AbortController();
  /** The trainer does one thing at a time, so a Start waits here for the sample that follows a Stop. */
  private work: Promise<void> = Promise.resolve();

  constructor(private readonly openTrainer: () => Promise<Trainer>) {}

  /** Continues a stopped run, or else begins a new one. Settles, never with an error, when the trainer is idle again. */
  start(): Promise<void> {
    if (!this.canStart.value) return this.work;
    const isUnderWay = this.phase.value === "stopped" && this.history.value.length > 0;
    this.phase.value = isUnderWay ? "training" : "preparing";
    this.stopper = new AbortController();
    const { signal } = this.stopper;
    this.work = this.work.then(() => this.train(signal)).catch((error: unknown) => this.fail(error));
    return this.work;
  }

  stop(): void {
    if (!this.canStop.value) return;
    this.phase.value = "stopping";
    this.stopper.abort();
  }

  /** Puts a stopped run aside, so that the next Start begins a new one. */
  reset(): void {
    if (this.phase.value !== "stopped") return;
    this.phase.value = "idle";
    this.work = this.work.then(() => this.close()).catch((error: unknown) => this.fail(error));
  }

  private async train(signal: AbortSignal): Promise<void> {
    // The sample that this Start waited for has failed, and the visitor should get to read why.
    if (this.phase.value === "failed") return;
    this.model ??= await this.open();
    const { model } = this;
    const { trainer, sampler } = model;
    await trainer.run({
      signal,
      onStep: async (metrics) => {
        this.history.value = [...this.history.value, metrics];
        if (signal.aborted) return;
        this.phase.value = "training";
        // Steps are reported in bursts, and the weights are those of the burst's last.
        if (metrics.step === trainer.step && sampler.isDue) await this.refreshSample(model);
      },
    });
    const isFinished = trainer.step === trainer.recipe.trainer.steps;
    if (!isFinished) this.phase.value = "stopped";
    await this.refreshSample(model);
    if (isFinished) {
      await this.close();
      this.phase.value = "finished";
    }
  }

  private async open(): Promise<Model> {
    batch(() => {
      this.history.value = [];
      this.sample.value = undefined;
      this.problem.value = undefined;
    });
    const trainer = await this.openTrainer();
    this.setup.value = {
      adapter: trainer.adapter,
      parameters: trainer.parameters,
      steps: trainer.recipe.trainer.steps,
      workers: trainer.ranks.length,
    };
    return { trainer, sampler: new Sampler(trainer) };
  }

  private async refreshSample({ trainer, sampler }: Model): Promise<void> {
    if (this.sample.value?.step === trainer.step) return;
    this.isSampling.value = true;
    try {
      this.sample.value = await sampler.write();
    } finally {
      this.isSampling.value = false;
    }
  }

  private async close(): Promise<void> {
    const trainer = this.model?.trainer;
    this.model = undefined;
    await trainer?.close();
  }

  private fail(error: unknown): void {
    // A broken trainer may fail to close too. Its worker ends all the same, and the first error is the one to show.
    this.close().catch(() => {});
    this.problem.value = problemOf(error);
    this.phase.value = "failed";
  }
}

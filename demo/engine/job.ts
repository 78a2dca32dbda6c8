import { signal } from "@preact/signals";
import { type Problem, problemOf } from "../shell/problem.ts";
import { claimAdapter, Ended, Engine } from "./engine.ts";

/** Work that runs once, from start to end, in a worker of its own. */
export class Job<Api> {
  /** No numbers here: a screen reader announces every change to it. */
  readonly status = signal("Ready.");
  readonly isBusy = signal(false);
  readonly problem = signal<Problem | undefined>(undefined);
  private engine: Engine<Api> | undefined;

  /** One that uses no GPU, such as a download, neither gives way to other jobs nor makes them give way. */
  constructor(
    private readonly startWorker: () => Worker,
    private readonly options = { usesGpu: true },
  ) {}

  async run(status: string, work: (engine: Engine<Api>) => Promise<void>): Promise<void> {
    if (this.isBusy.value) return;
    if (this.options.usesGpu) claimAdapter(this);
    this.engine = new Engine(this.startWorker());
    [this.isBusy.value, this.status.value, this.problem.value] = [true, status, undefined];
    try {
      await work(this.engine);
      this.status.value = "Finished.";
    } catch (error) {
      this.status.value = error instanceof Ended ? "Stopped." : "Failed.";
      if (!(error instanceof Ended)) this.problem.value = problemOf(error);
    } finally {
      this.engine.end();
      this.isBusy.value = false;
    }
  }

  giveWay(): void {
    this.engine?.end();
  }
}

/** The worker that holds one run's model. It is started when it is first needed. */
import { signal } from "@preact/signals";
import { proxy, type Remote } from "comlink";
import type { StepMetrics } from "../../src/index.ts";
import { Ended, Engine, tuningCache } from "../engine/engine.ts";
import type { TrainingApi } from "../engine/training-worker.ts";
import { startTrainingWorker } from "../engine/workers.ts";
import type { Opening, Setup, TuningProgress } from "./live-run.ts";

/** How long a worker gets to finish what it is doing and save, before it is ended anyway. */
const SAVING_MS = 15_000;

export class ModelHolder {
  /** Known once the model is on the GPU. */
  readonly setup = signal<Setup | undefined>(undefined);
  /** The latest news of the tuning that may come before that. */
  readonly tuning = signal<TuningProgress | undefined>(undefined);
  private held: { engine: Engine<TrainingApi>; opened: Promise<void> } | undefined;
  private releasing: Promise<void> = Promise.resolve();

  /** `onOpen` hears of the steps that the model has taken, each time that it is loaded. */
  constructor(private readonly onOpen: (history: StepMetrics[]) => void) {}

  /** It rejects with `Ended` if the model is let go of meanwhile. */
  async call<T>(opening: Opening, request: (run: Remote<TrainingApi>) => Promise<T>): Promise<T> {
    this.held ??= this.open(opening);
    const { held } = this;
    const unlessEnded = async <Value>(pending: Promise<Value>): Promise<Value> => {
      await Promise.allSettled([pending]);
      if (held !== this.held) throw new Ended();
      return pending;
    };
    await unlessEnded(held.opened);
    return unlessEnded(held.engine.call(request));
  }

  get isTuning(): boolean {
    return (this.tuning.value?.share ?? 1) < 1;
  }

  pause(): void {
    this.held?.engine.call((run) => run.pause()).catch(() => {});
  }

  /** Saves the model first. */
  release(): Promise<void> {
    const engine = this.setup.value && this.held?.engine;
    if (!engine) return this.drop();
    const deadline = setTimeout(() => engine.end(), SAVING_MS);
    return this.endAfter(engine.call((run) => run.settle())).then(() => clearTimeout(deadline));
  }

  /** Ends the worker without saving. It settles when that worker and any earlier one are gone. */
  drop(): Promise<void> {
    return this.endAfter(Promise.resolve(this.held?.engine.end()));
  }

  /** Lets go of the model now, and ends its worker once `pending` and any earlier release have settled. */
  private endAfter(pending: Promise<unknown>): Promise<void> {
    const engine = this.held?.engine;
    [this.held, this.setup.value, this.tuning.value] = [undefined, undefined, undefined];
    this.releasing = Promise.allSettled([this.releasing, pending]).then(() => engine?.end());
    return this.releasing;
  }

  private open(opening: Opening): NonNullable<ModelHolder["held"]> {
    const engine = new Engine<TrainingApi>(startTrainingWorker());
    const onTuning = proxy((progress: TuningProgress): void => {
      if (engine === this.held?.engine) this.tuning.value = progress;
    });
    const opened = this.releasing
      .then(() => engine.call((run) => run.open(opening, tuningCache(), onTuning)))
      .then(({ history, ...setup }) => {
        this.setup.value = setup;
        this.onOpen(history);
      });
    return { engine, opened };
  }
}

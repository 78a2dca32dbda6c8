/** The page's side of one view's training: the run on show, and those set aside. */
import { batch, computed, effect, type ReadonlySignal, signal, untracked } from "@preact/signals";
import { proxy, type Remote } from "comlink";
import type { StepMetrics } from "../../src/index.ts";
import { count } from "../components/format.ts";
import { claimAdapter, Ended } from "../engine/engine.ts";
import type { TrainingApi } from "../engine/training-worker.ts";
import { change, initialSettings, isChosen, settingsOf } from "../experiment/address.ts";
import type { Settings } from "../experiment/control.ts";
import { type RunSpec, runSpecOf, type View } from "../experiment/experiments.ts";
import { recall, remember } from "../shell/preferences.ts";
import { isBadInput, messageOf, type Problem, problemOf } from "../shell/problem.ts";
import type { Opening, Setup, TuningProgress } from "./live-run.ts";
import { ModelHolder } from "./model-holder.ts";
import { deleteRun, type KeptRun, listRuns, newRecord, type OwnText, type RunRecord, readOwnText } from "./shelf.ts";

const DELETE_ATTEMPTS = 5;

export type Phase = "idle" | "preparing" | "training" | "pausing" | "paused" | "finished" | "failed";

/** How often in a row a lost device is replaced, with no step in between. */
const MAX_RECOVERIES = 2;

export class Session {
  readonly phase = signal<Phase>("idle");
  readonly record = signal<RunRecord | undefined>(undefined);
  readonly history = signal<readonly StepMetrics[]>([]);
  readonly text = signal<OwnText | undefined>(undefined);
  readonly problem = signal<Problem | undefined>(undefined);
  /** What has happened that the visitor did not ask for. */
  readonly news = signal("");
  readonly kept = signal<readonly KeptRun[]>([]);
  readonly isRunning: ReadonlySignal<boolean> = computed(() =>
    ["preparing", "training", "pausing"].includes(this.phase.value),
  );

  /** Hears of new steps, and with `isResting` that no more are coming. */
  onProgress: (isResting: boolean) => void = () => {};

  /** Hears that another job wants the GPU. */
  onGiveWay: () => void = () => {};
  /** For a run that starts from a trained model: how to reach it. */
  baseOf: () => Opening["base"] = () => undefined;

  private readonly model = new ModelHolder((history) => this.adopt(history));
  readonly setup: ReadonlySignal<Setup | undefined> = this.model.setup;
  readonly tuning: ReadonlySignal<TuningProgress | undefined> = this.model.tuning;
  private playing: Promise<void> = Promise.resolve();
  /** The run that a change of settings set aside. It returns if they are changed back. */
  private displaced: KeptRun | undefined;

  constructor(readonly view: View) {
    effect(() => {
      const settings = settingsOf(view);
      untracked(() => this.follow(settings));
    });
    this.restore();
  }

  get spec(): RunSpec {
    const { recipe, overrides } = runSpecOf(this.view, settingsOf(this.view));
    const name = this.text.value?.name;
    // The settings know a base by its contents, and the library needs the place where it is kept.
    const base = this.baseOf();
    if (base) overrides["model.from"] = base.path;
    return { recipe, overrides: { ...overrides, ...(name && { "data.path": name, "data.split": "90,10,0" }) } };
  }

  get steps(): number {
    return Number(settingsOf(this.view)["trainer.steps"]);
  }

  /** Goes on with the run on show, or begins one. Without `steps`, until it is paused or finished. */
  play(steps?: number): void {
    if (this.isRunning.value || this.phase.value === "finished") return;
    this.begin();
    this.playing = this.train(steps, MAX_RECOVERIES);
  }

  /** Takes the GPU, and sees that there is a run to `ask`, if only one with no steps. */
  begin(): void {
    claimAdapter(this);
    change(this.view, {}); // So that the address has all the settings.
    if (!this.record.value) this.show(newRecord(this.view, settingsOf(this.view), this.text.value?.name), []);
    [this.problem.value, this.news.value] = [undefined, ""];
  }

  /** Settles when the run is at rest and saved. */
  pause(): Promise<void> {
    // There is nothing to save yet, and another job on the GPU would spoil the timings that a tuning caches.
    if (this.model.isTuning) {
      this.model.drop();
      this.rest();
    } else if (this.isRunning.value) {
      this.phase.value = "pausing";
      this.model.pause();
    }
    return this.playing;
  }

  giveWay(): void {
    this.onGiveWay();
    this.pause();
  }

  /** Sets the run aside. It stays among the kept ones, unless it never took a step. */
  async reset(): Promise<void> {
    const [record, isEmpty] = [this.record.value, this.history.value.length === 0];
    await this.show(undefined, []);
    // On a busy machine, a worker that has been ended can hold on to its run for longer than one attempt waits.
    for (let attempt = 0; record && isEmpty && attempt < DELETE_ATTEMPTS; attempt++) {
      if (await deleteRun(record).catch(() => false)) break;
    }
    await this.refreshKept();
  }

  useText(text: OwnText | undefined): void {
    this.reset();
    this.text.value = text;
  }

  /** Shows a kept run. Its model is not loaded until it is asked for something. */
  async reopen({ history, ...record }: KeptRun, settings = record.settings): Promise<void> {
    const text = await readOwnText(record);
    batch(() => {
      this.useText(text);
      change(this.view, { ...initialSettings(this.view), ...settings });
      this.show({ ...record, settings }, history);
    });
  }

  async forget(run: KeptRun): Promise<void> {
    if (this.displaced?.folder === run.folder) this.displaced = undefined;
    if (!(await deleteRun(run)))
      this.problem.value = { title: "That run is open in another tab", advice: "Close it there first." };
    await this.refreshKept();
  }

  /** Asks something of the model, loading it if need be. Undefined if that fails, and then `problem` says why. */
  async ask<T>(request: (run: Remote<TrainingApi>) => Promise<T>): Promise<T | undefined> {
    try {
      return await this.call(request);
    } catch (error) {
      // While it runs, the training hears of the same failure and deals with it.
      if (error instanceof Ended || (this.isRunning.value && !isBadInput(error))) return undefined;
      if (!isBadInput(error) || !this.setup.value) this.model.abandon();
      this.report(error);
    }
  }

  private async train(steps: number | undefined, recoveries: number): Promise<void> {
    const record = this.record.value;
    let hasAdvanced = false;
    const onSteps = proxy((metrics: StepMetrics[]): void => {
      if (record !== this.record.value) return;
      hasAdvanced = true;
      this.history.value = [...this.history.value, ...metrics];
      if (this.phase.value === "preparing") this.phase.value = "training";
      this.onProgress(false);
    });
    const isPausing = (): boolean => this.phase.value === "pausing";
    if (!isPausing()) this.phase.value = this.setup.value ? "training" : "preparing";
    try {
      await this.call(async (run) => isPausing() || run.play(steps, onSteps));
      this.rest();
      this.onProgress(true);
    } catch (error) {
      if (error instanceof Ended) return;
      this.model.abandon();
      const left = hasAdvanced ? MAX_RECOVERIES : recoveries;
      if (left > 0 && /device.* lost/i.test(messageOf(error))) {
        this.news.value = "The GPU device was lost, so the run has moved to a new one.";
        return this.train(steps, left - 1);
      }
      this.report(error);
      this.phase.value = "failed";
    }
  }

  private call<T>(request: (run: Remote<TrainingApi>) => Promise<T>): Promise<T> {
    const record = this.record.value;
    if (!record) return Promise.reject(new Ended());
    return this.model.call({ record, spec: this.spec, text: this.text.value, base: this.baseOf() }, request);
  }

  /** What is stored has the last word: steps after the last checkpoint are gone, and another tab may have added some. */
  private adopt(history: StepMetrics[]): void {
    if (history.length < this.history.value.length) {
      this.news.value += ` It was last saved at step ${count(history.length)}, so it goes on from there.`;
    }
    this.history.value = history;
    if (!this.isRunning.value) this.rest();
  }

  /** A run may be given more steps. Any other change makes it another run. */
  private follow(settings: Settings): void {
    const [record, history, { displaced }] = [this.record.value, [...this.history.value], this];
    if (!record) {
      if (displaced && this.suits(displaced, settings)) this.reopen(displaced, settings);
    } else if (!this.suits({ ...record, history }, settings)) {
      this.reset();
      if (history.length === 0) return;
      this.displaced = { ...record, history };
      this.news.value = "The settings have changed, so that run is now under Earlier runs.";
    } else if (record.settings["trainer.steps"] !== settings["trainer.steps"])
      this.show({ ...record, settings }, history);
  }

  private suits({ settings: own, history }: KeptRun, settings: Settings): boolean {
    const [before, now] = [own, settings].map((some) =>
      JSON.stringify(runSpecOf(this.view, { ...initialSettings(this.view), ...some, "trainer.steps": "1" })),
    );
    return before === now && history.length <= Number(settings["trainer.steps"]);
  }

  private rest(): void {
    this.phase.value = this.history.value.length >= this.steps ? "finished" : "paused";
  }

  private report(error: unknown): void {
    const { cause, ...problem } = problemOf(error);
    // The visitor knows a file by its own name, not by where we keep it.
    this.problem.value = { ...problem, cause: cause?.replaceAll(`${this.record.value?.folder}/data/`, "") };
  }

  /** Settles when the run that was on show has been saved and let go of. */
  private show(record: RunRecord | undefined, history: readonly StepMetrics[]): Promise<void> {
    const released = this.history.value.length > 0 ? this.model.release() : this.model.drop();
    this.displaced = undefined;
    batch(() => {
      [this.record.value, this.history.value, this.problem.value, this.news.value] = [record, history, undefined, ""];
      if (record) this.rest();
      else this.phase.value = "idle";
    });
    remember(`${this.view}-run`, record?.folder ?? "");
    return released;
  }

  /** Brings back the run that was on show before a reload, unless the address asks for another experiment. */
  private async restore(): Promise<void> {
    await this.refreshKept();
    const last = this.kept.value.find(({ folder }) => folder === recall(`${this.view}-run`));
    if (!last || this.record.value) return;
    const asked = isChosen(this.view) ? settingsOf(this.view) : last.settings;
    if (this.suits(last, asked)) await this.reopen(last, asked);
  }

  private async refreshKept(): Promise<void> {
    this.kept.value = await listRuns(this.view);
  }
}

/** The page's side of one view's training: the run on show, and those set aside. */
import { batch, computed, effect, type ReadonlySignal, signal, untracked } from "@preact/signals";
import { proxy, type Remote } from "comlink";
import type { StepMetrics } from "../../src/index.ts";
import { claimAdapter, Ended, Engine, tuningCache } from "../engine/engine.ts";
import type { TrainingApi } from "../engine/training-worker.ts";
import { startTrainingWorker } from "../engine/workers.ts";
import { change, initialSettings, isChosen, settingsOf } from "../experiment/address.ts";
import type { Settings } from "../experiment/control.ts";
import { type RunSpec, runSpecOf, type View } from "../experiment/experiments.ts";
import { recall, remember } from "../shell/preferences.ts";
import { isBadInput, messageOf, type Problem, problemOf } from "../shell/problem.ts";
import type { Setup } from "./live-run.ts";
import { deleteRun, type KeptRun, labStore, listRuns, newRecord, type RunRecord, textPathOf } from "./shelf.ts";

export type Phase = "idle" | "preparing" | "training" | "pausing" | "paused" | "finished" | "failed";

export interface OwnText {
  name: string;
  bytes: Uint8Array;
}

/** How often in a row a lost device is replaced, with no step in between. */
const MAX_RECOVERIES = 2;

export class Session {
  readonly phase = signal<Phase>("idle");
  readonly record = signal<RunRecord | undefined>(undefined);
  readonly history = signal<readonly StepMetrics[]>([]);
  readonly setup = signal<Setup | undefined>(undefined);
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

  private engine: { handle: Engine<TrainingApi>; opened: Promise<void> } | undefined;
  private playing: Promise<void> = Promise.resolve();

  constructor(readonly view: View) {
    effect(() => {
      const [settings, record] = [settingsOf(view), this.record.value];
      if (record && !this.isSameRun(record.settings, settings)) untracked(() => this.reset());
    });
    this.restore();
  }

  get spec(): RunSpec {
    const { recipe, overrides } = runSpecOf(this.view, settingsOf(this.view));
    const name = this.text.value?.name;
    return { recipe, overrides: { ...overrides, ...(name && { "data.path": name, "data.split": "90,10,0" }) } };
  }

  get steps(): number {
    return Number(settingsOf(this.view)["trainer.steps"]);
  }

  /** Goes on with the run on show, or begins one. Without `steps`, until it is paused or finished. */
  play(steps?: number): void {
    if (this.isRunning.value || this.phase.value === "finished") return;
    claimAdapter(this);
    batch(() => {
      change(this.view, {}); // So that the address has all the settings.
      if (!this.record.value) this.show(newRecord(this.view, settingsOf(this.view), this.text.value?.name), []);
      [this.problem.value, this.news.value] = [undefined, ""];
    });
    this.playing = this.train(steps, MAX_RECOVERIES);
  }

  /** Settles when the run is at rest and saved. */
  pause(): Promise<void> {
    if (this.isRunning.value) {
      this.phase.value = "pausing";
      this.engine?.handle.call((run) => run.pause()).catch(() => {});
    }
    return this.playing;
  }

  giveWay(): void {
    this.pause();
  }

  /** Sets the run aside. It stays among the kept ones, unless it never took a step. */
  reset(): void {
    const [record, isEmpty] = [this.record.value, this.history.value.length === 0];
    this.show(undefined, []);
    const tidied = record && isEmpty ? deleteRun(record).catch(() => false) : Promise.resolve();
    tidied.then(() => this.refreshKept());
  }

  useText(text: OwnText | undefined): void {
    this.reset();
    this.text.value = text;
  }

  /** Shows a kept run. Its model is not loaded until it is asked for something. */
  async reopen(run: KeptRun): Promise<void> {
    const { textName: name, history, ...record } = run;
    const text = name ? { name, bytes: await (await labStore).read(textPathOf(run)) } : undefined;
    batch(() => {
      this.useText(text);
      change(this.view, { ...initialSettings(this.view), ...run.settings });
      this.show({ ...record, textName: name }, history);
    });
  }

  async forget(run: KeptRun): Promise<void> {
    if (!(await deleteRun(run)))
      this.problem.value = { title: "That run is open in another tab", advice: "Close it there first." };
    await this.refreshKept();
  }

  /** Asks something of the model, loading it if need be. Undefined if that fails, and then `problem` says why. */
  async ask<T>(request: (run: Remote<TrainingApi>) => Promise<T>): Promise<T | undefined> {
    try {
      return await (await this.opened()).call(request);
    } catch (error) {
      // While it runs, the training hears of the same failure and deals with it.
      if (error instanceof Ended || (this.isRunning.value && !isBadInput(error))) return undefined;
      if (!isBadInput(error) || !this.setup.value) this.endEngine();
      this.problem.value = problemOf(error);
    }
  }

  private async train(steps: number | undefined, recoveries: number): Promise<void> {
    let hasAdvanced = false;
    const onSteps = proxy((metrics: StepMetrics[]): void => {
      if (record !== this.record.value) return;
      hasAdvanced = true;
      this.history.value = [...this.history.value, ...metrics];
      if (this.phase.value === "preparing") this.phase.value = "training";
      this.onProgress(false);
    });
    const record = this.record.value;
    const isPausing = (): boolean => this.phase.value === "pausing";
    if (!isPausing()) this.phase.value = this.setup.value ? "training" : "preparing";
    try {
      const engine = await this.opened();
      if (!isPausing()) await engine.call((run) => run.play(steps, onSteps));
      this.rest();
      this.onProgress(true);
    } catch (error) {
      if (error instanceof Ended) return;
      this.endEngine();
      const left = hasAdvanced ? MAX_RECOVERIES : recoveries;
      if (left > 0 && /device.* lost/i.test(messageOf(error))) {
        this.news.value = "The GPU device was lost, so the run went back to its last checkpoint on a new one.";
        return this.train(steps, left - 1);
      }
      [this.problem.value, this.phase.value] = [problemOf(error), "failed"];
    }
  }

  private async opened(): Promise<Engine<TrainingApi>> {
    const record = this.record.value;
    if (!record) throw new Ended();
    if (!this.engine) {
      const handle = new Engine<TrainingApi>(startTrainingWorker());
      const opening = { record, spec: this.spec, text: this.text.value?.bytes };
      const opened = handle
        .call((run) => run.open(opening, tuningCache()))
        .then((setup) => {
          // The steps after the last checkpoint will be taken again.
          [this.setup.value, this.history.value] = [setup, this.history.value.slice(0, setup.step)];
          if (!this.isRunning.value) this.rest();
        });
      this.engine = { handle, opened };
    }
    const { handle, opened } = this.engine;
    await opened;
    return handle;
  }

  private endEngine(): void {
    this.engine?.handle.end();
    [this.engine, this.setup.value] = [undefined, undefined];
  }

  private rest(): void {
    this.phase.value = this.history.value.length >= this.steps ? "finished" : "paused";
  }

  private show(record: RunRecord | undefined, history: readonly StepMetrics[]): void {
    batch(() => {
      this.endEngine();
      [this.record.value, this.history.value, this.problem.value, this.news.value] = [record, history, undefined, ""];
      if (record) this.rest();
      else this.phase.value = "idle";
    });
    remember(`${this.view}-run`, record?.folder ?? "");
  }

  /** Brings back the run that was on show before a reload, unless the address asks for another experiment. */
  private async restore(): Promise<void> {
    await this.refreshKept();
    const last = this.kept.value.find(({ folder }) => folder === recall(`${this.view}-run`));
    if (!last || this.record.value) return;
    const asked = isChosen(this.view) ? settingsOf(this.view) : last.settings;
    if (this.isSameRun(last.settings, asked)) await this.reopen({ ...last, settings: asked });
  }

  private async refreshKept(): Promise<void> {
    this.kept.value = await listRuns(this.view);
  }

  private isSameRun(...both: [Settings, Settings]): boolean {
    const [a, b] = both.map((settings) => runSpecOf(this.view, { ...initialSettings(this.view), ...settings }));
    return JSON.stringify(a) === JSON.stringify(b);
  }
}

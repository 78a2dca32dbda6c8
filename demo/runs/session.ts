/** The page's side of one view's training: the run on show, and those set aside. */
import { batch, computed, effect, type ReadonlySignal, signal, untracked } from "@preact/signals";
import { proxy, type Remote } from "comlink";
import type { StepMetrics } from "../../src/index.ts";
import { count } from "../components/format.ts";
import { claimAdapter, Ended } from "../engine/engine.ts";
import type { TrainingApi } from "../engine/training-worker.ts";
import {
  type Arrival,
  arrivalAt,
  change,
  initialSettings,
  isChosen,
  rememberWork,
  setShown,
  settingsOf,
  type Work,
} from "../experiment/address.ts";
import type { Settings } from "../experiment/control.ts";
import { type RunSpec, runSpecOf, type View } from "../experiment/experiments.ts";
import { isBadInput, messageOf, type Problem, problemOf } from "../shell/problem.ts";
import { ChosenText } from "./chosen-text.ts";
import { Inventory } from "./inventory.ts";
import type { Opening, Setup, TuningProgress } from "./live-run.ts";
import { ModelHolder } from "./model-holder.ts";
import {
  deleteFolder,
  type KeptRun,
  newRecord,
  type OwnText,
  type RunRecord,
  readSavedStep,
  readStored,
  type Stored,
} from "./shelf.ts";

const DELETE_ATTEMPTS = 5;

export type Phase = "idle" | "preparing" | "training" | "pausing" | "paused" | "finished" | "failed";

/** How often in a row a lost device is replaced, with no step in between. */
const MAX_RECOVERIES = 2;

export class Session {
  readonly phase = signal<Phase>("idle");
  readonly record = signal<RunRecord | undefined>(undefined);
  readonly history = signal<readonly StepMetrics[]>([]);
  readonly text: ReadonlySignal<OwnText | undefined>;
  /** Where that is stored. */
  readonly textFolder: ReadonlySignal<string | undefined>;
  /** While a run or a text is being read from storage. A run that began then would begin without it. */
  readonly isOpening = signal(false);
  readonly problem = signal<Problem | undefined>(undefined);
  /** What has happened that the visitor did not ask for. */
  readonly news = signal("");
  readonly inventory: Inventory;
  readonly kept: ReadonlySignal<readonly KeptRun[]>;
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
  /** Whether the training under way is to go on to the last step. */
  private isPlayingOn = false;
  private readonly chosen: ChosenText;
  /** The run that a change of settings set aside. It returns if they are changed back. */
  private displaced: KeptRun | undefined;
  /** Settles when every run that has left the show is saved and let go of. */
  private released: Promise<void> = Promise.resolve();
  /** Counts what has been put on show, so that a slow read from storage never replaces something newer. */
  private showings = 0;
  /** The problem that a request to the model caused. The next one that works clears it. */
  private refusal: Problem | undefined;

  constructor(readonly view: View) {
    [this.inventory, this.chosen] = [new Inventory(view), new ChosenText(view)];
    [this.kept, this.text, this.textFolder] = [this.inventory.runs, this.chosen.text, this.chosen.folder];
    const arrival = computed(() => arrivalAt(view));
    const choice = computed(() => isChosen(view) && settingsOf(view));
    let arrived: Arrival | undefined;
    effect(() => {
      const [work] = [arrival.value, choice.value];
      const isNew = work !== arrived;
      arrived = work;
      untracked(() => (work && isNew ? this.arrive(work) : this.follow(settingsOf(view))));
    });
    effect(() => {
      if (!this.isOpening.value) setShown(view, this.work);
    });
    this.kept.subscribe((runs) => this.catchUp(runs));
  }

  get spec(): RunSpec {
    const { recipe, overrides } = runSpecOf(this.view, settingsOf(this.view));
    // The settings know a base by its contents, and the library needs the place where it is kept.
    const base = this.baseOf();
    if (base) overrides["model.from"] = base.path;
    const { name, columns } = this.text.value ?? {};
    const data = { "data.path": name ?? "", "data.split": "90,10,0", ...(columns && { "data.columns": columns }) };
    return { recipe, overrides: { ...overrides, ...(name && data) } };
  }

  /** What the visitor calls the run on show. */
  get name(): string | undefined {
    return this.kept.value.find(({ folder }) => folder === this.record.value?.folder)?.name;
  }

  get steps(): number {
    return Number(settingsOf(this.view)["trainer.steps"]);
  }

  /** Goes on with the run on show, or begins one. Without `steps`, until it is paused or finished. */
  play(steps?: number): void {
    if (this.isRunning.value || this.isOpening.value || this.phase.value === "finished") return;
    this.begin();
    this.isPlayingOn = steps === undefined;
    this.playing = this.train(steps, MAX_RECOVERIES);
  }

  /** Takes the GPU, and sees that there is a run to `ask`, if only one with no steps. */
  begin(): void {
    if (this.isOpening.value) return;
    claimAdapter(this);
    change(this.view, {}); // So that the address has all the settings.
    if (!this.record.value) this.show(newRecord(this.view, settingsOf(this.view), this.text.value), []);
    rememberWork(this.view, this.work);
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

  /** Sets the run aside, and keeps the text. */
  reset(): Promise<void> {
    const setAside = this.setAside();
    rememberWork(this.view, this.work);
    return setAside;
  }

  useText(text: OwnText | undefined): void {
    this.setAside();
    change(this.view, {});
    this.store(text);
  }

  /** Shows a kept run. Its model is not loaded until it is asked for something. */
  reopen({ folder, settings: own }: KeptRun, settings = own): Promise<void> {
    return this.open({ run: folder }, settings);
  }

  /** Takes up the text that a folder holds, for a new run. */
  reuseText(folder: string): Promise<void> {
    return this.open({ text: folder });
  }

  /** Deletes a folder. If it is a run, and the text on show is its copy, that text is first stored anew. */
  async forget({ folder }: Pick<Stored, "folder">): Promise<void> {
    if (this.displaced?.folder === folder) this.displaced = undefined;
    const isRun = this.kept.value.some((run) => run.folder === folder);
    if (this.record.value?.folder === folder) await this.reset();
    if (this.textFolder.value === folder) {
      if (isRun) await this.store(this.text.value);
      else this.useText(undefined);
    }
    await this.released;
    await this.inventory.delete(folder);
  }

  /** Asks something of the model, loading it if need be. Undefined if that fails, and then `problem` says why. */
  async ask<T>(request: (run: Remote<TrainingApi>) => Promise<T>): Promise<T | undefined> {
    const { refusal } = this;
    try {
      const answer = await this.call(request);
      if (this.problem.value === refusal) this.problem.value = undefined;
      return answer;
    } catch (error) {
      // While it runs, the training hears of the same failure and deals with it.
      if (error instanceof Ended || (this.isRunning.value && !isBadInput(error))) return undefined;
      if (!isBadInput(error) || !this.setup.value) this.model.abandon();
      this.refusal = this.report(error);
      this.inventory.refresh();
    }
  }

  private get work(): Work {
    return { run: this.record.value?.folder, text: this.textFolder.value };
  }

  private async train(steps: number | undefined, recoveries: number): Promise<void> {
    const record = this.record.value;
    let bursts = 0;
    const onSteps = proxy((metrics: StepMetrics[]): void => {
      // A change of Steps makes a new record of the same run, and the steps under way still count.
      if (record?.folder !== this.record.value?.folder) return;
      this.history.value = [...this.history.value, ...metrics];
      if (record !== this.record.value) return;
      if (this.phase.value === "preparing") this.phase.value = "training";
      this.onProgress(false);
      // The first checkpoint follows the first burst of steps.
      if (++bursts === 2) this.takeStock();
    });
    const isPausing = (): boolean => this.phase.value === "pausing";
    if (!isPausing()) this.phase.value = this.setup.value ? "training" : "preparing";
    try {
      await this.call(async (run) => isPausing() || run.play(steps, onSteps));
      this.rest();
      this.onProgress(true);
      await this.takeStock();
    } catch (error) {
      if (error instanceof Ended) return;
      this.model.abandon();
      const left = bursts > 0 ? MAX_RECOVERIES : recoveries;
      if (left > 0 && /device.* lost/i.test(messageOf(error))) {
        this.news.value = "The GPU device was lost, so the run has moved to a new one.";
        return this.train(steps, left - 1);
      }
      this.report(error);
      this.phase.value = "failed";
      await this.takeStock();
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
    this.inventory.refresh();
  }

  /** Another tab may have trained the run on show, and a download would give those steps too. */
  private catchUp(runs: readonly KeptRun[]): void {
    const stored = runs.find(({ folder }) => folder === this.record.value?.folder);
    if (!stored || this.setup.value || this.isRunning.value) return;
    if (stored.history.length <= this.history.value.length) return;
    this.history.value = stored.history;
    this.rest();
  }

  /** Looks at what the run on show has saved. */
  private async takeStock(): Promise<void> {
    const { showings, work } = this;
    const saved = work.run ? await readSavedStep(work.run) : 0;
    if (work.run && showings === this.showings) {
      if (this.phase.value === "failed" && saved < this.history.value.length)
        this.news.value = `It was last saved at step ${count(saved)}, so Resume and a download go from there.`;
      const moved = saved > 0 && this.chosen.moveTo(work.run);
      rememberWork(this.view, this.work);
      await moved;
    }
    await this.inventory.refresh();
  }

  /** A run may be given more steps. Any other change makes it another run. */
  private follow(settings: Settings): void {
    const [record, history, { displaced }] = [this.record.value, [...this.history.value], this];
    // Any change may be the one that mends it.
    this.problem.value = undefined;
    if (!record) {
      if (displaced && this.suits(displaced, settings)) this.reopen(displaced, settings);
    } else if (!this.suits({ ...record, history }, settings)) {
      this.reset();
      if (history.length === 0) return;
      this.displaced = { ...record, history };
      this.news.value = "The settings have changed, so that run is now under Earlier runs.";
    } else if (record.settings["trainer.steps"] !== settings["trainer.steps"]) this.resize({ ...record, settings });
    else if (this.phase.value === "failed") this.rest();
  }

  /** The learning rate's schedule depends on the number of steps, so the model is saved and opened again. */
  private async resize(record: RunRecord): Promise<void> {
    const goesOn = this.isPlayingOn && this.isRunning.value && this.phase.value !== "pausing";
    this.show(record, this.history.value);
    if (goesOn) this.play();
    await this.released;
    if (record !== this.record.value) return;
    // The steps that were under way have been added, and may even have passed the new end.
    if (this.history.value.length > this.steps) return this.follow(settingsOf(this.view));
    if (!this.isRunning.value) this.rest();
    await this.inventory.refresh();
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

  private report(error: unknown): Problem {
    const { cause, ...problem } = problemOf(error);
    // The visitor knows a file by its own name, not by where we keep it.
    this.problem.value = { ...problem, cause: cause?.replaceAll(`${this.record.value?.folder}/data/`, "") };
    return this.problem.value;
  }

  private show(record: RunRecord | undefined, history: readonly StepMetrics[]): void {
    const isWorthSaving = this.history.value.length > 0 || record?.folder === this.record.value?.folder;
    this.released = isWorthSaving ? this.model.release() : this.model.drop();
    this.displaced = undefined;
    this.showings++;
    batch(() => {
      [this.record.value, this.history.value, this.problem.value, this.news.value] = [record, history, undefined, ""];
      this.isOpening.value = false;
      if (record) this.rest();
      else this.phase.value = "idle";
    });
  }

  /** The run stays among the kept ones, unless it never took a step. */
  private async setAside(): Promise<void> {
    const [record, isEmpty] = [this.record.value, this.history.value.length === 0];
    this.show(undefined, []);
    await this.released;
    // On a busy machine, a worker that has been ended can hold on to its run for longer than one attempt waits.
    for (let attempt = 0; record && isEmpty && attempt < DELETE_ATTEMPTS; attempt++) {
      if (await deleteFolder(record.folder).catch(() => false)) break;
    }
    await this.inventory.refresh();
  }

  private async store(text: OwnText | undefined): Promise<void> {
    const stored = this.chosen.choose(text);
    rememberWork(this.view, this.work);
    await stored.catch(() => {
      this.news.value = `This browser could not store ${text?.name}, so it will not last through a reload.`;
    });
    await this.inventory.refresh();
  }

  /** Shows what the address asks for: the visitor's own work, or for a link none of it. */
  private async arrive({ isLink, ...work }: Arrival): Promise<void> {
    const { run, text } = this.work;
    const isOnShow = !this.isOpening.value && (run ? work.run === run : text && !work.run && work.text === text);
    if (isOnShow) return this.follow(settingsOf(this.view));
    if (work.run || work.text) return this.open(work);
    const setAside = this.setAside();
    const { showings } = this;
    this.chosen.show(undefined);
    await setAside;
    if (isLink && showings === this.showings && this.inventory.entries.value.length > 0)
      this.news.value = "A link uses none of your own runs or data. They are listed at the foot of this page.";
  }

  /** Brings a run and its text back from storage, or a text alone. Without `settings`, the address has the say. */
  private async open(work: Work, settings?: Settings): Promise<void> {
    batch(() => {
      this.setAside();
      this.isOpening.value = true;
    });
    const { showings } = this;
    await this.released;
    const stored = work.run ? await readStored(work.run) : undefined;
    const run = stored?.kind === "run" ? stored : undefined;
    // A run's own copy of its text is the one that it must go on with.
    const folder = run ? run.textName && run.folder : work.text;
    const text = folder ? await this.chosen.read(folder).catch(() => undefined) : undefined;
    if (showings !== this.showings) return;

    const asked = settings ?? (isChosen(this.view) ? undefined : run?.settings) ?? settingsOf(this.view);
    const isWhole = !folder || text !== undefined;
    batch(() => {
      this.chosen.show(text);
      if (run || text) change(this.view, { ...initialSettings(this.view), ...asked });
      if (run && isWhole && this.suits(run, asked)) this.show({ ...run, settings: asked }, run.history);
      this.isOpening.value = false;
      this.news.value = isWhole ? lossOf(stored) : "Your text is no longer in this browser. Choose it again.";
    });
    rememberWork(this.view, this.work);
    // A reload in mid-run leaves the folder that the text was chosen into.
    if (run && text && work.text) await this.chosen.discard(work.text);
    await this.inventory.refresh();
  }
}

/** What a run lost by being cut off, in words. */
function lossOf(stored: Stored | undefined): string {
  if (stored?.kind === "start") return "The last run had not saved a step, so the next one starts from the beginning.";
  if (stored?.kind !== "run" || stored.unsavedSteps === 0) return "";
  const saved = stored.history.length;
  return `It had reached step ${count(saved + stored.unsavedSteps)}, but was last saved at step ${count(saved)}, so it goes on from there.`;
}

/** What the model answers without its adapter, and with it. */
import { computed, effect, signal } from "@preact/signals";
import { proxy, type Remote } from "comlink";
import type { TrainingApi } from "../engine/training-worker.ts";
import { settingsOf } from "../experiment/address.ts";
import type { Session } from "../runs/session.ts";
import { readLossBefore } from "../runs/shelf.ts";
import type { Problem } from "../shell/problem.ts";
import { webGpu } from "../shell/webgpu.ts";

export interface Answer {
  text: string;
  /** Set once it is whole. */
  step?: number;
}

export interface Question {
  prompt: string;
  /** The system message that goes before it, if it is not empty. */
  system: string;
  raw?: boolean;
  isHeldOut: boolean;
}

export interface Exchange extends Question {
  before?: Answer;
  after?: Answer;
}

/** The same prompt after another system message is another question. */
export function keyOf({ system, prompt }: Question): string {
  return JSON.stringify([system, prompt]);
}

const NO_TEMPLATE = "This model has no chat template, so it takes no system message. Leave that field empty.";
const HELD_OUT_SHOWN = 3;
const OWN_KEPT = 5;

export class Comparer {
  /** The user's own come first, newest first. */
  readonly exchanges = signal<readonly Exchange[]>([]);
  readonly isAnswering = signal(false);
  /** Why the last question got no answer. */
  readonly problem = signal<Problem | undefined>(undefined);
  readonly lossBefore = signal<number | undefined>(undefined);
  /** Each token waits for the GPU, and an answer holds up training. */
  readonly tokens = webGpu.isFast ? 96 : 32;
  private round = new AbortController();

  constructor(private readonly session: Session) {
    const folder = computed(() => session.record.value?.folder);
    effect(() => {
      this.round.abort();
      [this.exchanges.value, this.lossBefore.value] = [[], undefined];
      if (folder.value) this.readLoss(folder.value);
    });
    // A problem is about one question, put to one model with its settings.
    effect(() => {
      void [folder.value, settingsOf("finetune"), session.text.value];
      this.problem.value = undefined;
    });
    session.onProgress = (isResting) => {
      if (folder.value && this.lossBefore.value === undefined) this.readLoss(folder.value);
      if (isResting && session.phase.value === "finished") this.compareAll();
    };
  }

  ask(prompt: string): Promise<void> {
    return this.during(async (signal) => {
      const question = { prompt, system: systemMessage(), isHeldOut: false };
      const asked = this.find(question) ?? question;
      const others = this.exchanges.value.filter((other) => other !== asked);
      this.exchanges.value = [asked, ...others].filter(({ isHeldOut }, index) => isHeldOut || index < OWN_KEPT);
      await this.compare(asked, signal);
    });
  }

  /** The held-out prompts, and the user's again if the run has gone on. */
  compareAll(): Promise<void> {
    return this.during(async (signal) => {
      const { session, exchanges } = this;
      const heldOut = (session.setup.value?.prompts ?? []).slice(0, HELD_OUT_SHOWN);
      const questions = heldOut.map(({ prompt, raw }): Exchange => {
        // A raw prompt is the start of a text, and not a turn of a chat.
        const question = { prompt, raw, system: raw ? "" : systemMessage(), isHeldOut: true };
        return this.find(question) ?? question;
      });
      const all = [...exchanges.value.filter(({ isHeldOut }) => !isHeldOut), ...questions];
      exchanges.value = [...new Map(all.map((exchange) => [keyOf(exchange), exchange])).values()];
      if (all.length === 0) session.news.value = "This data has no held-out prompts. Ask one of your own.";
      for (const exchange of exchanges.value) if (!(await this.compare(exchange, signal))) return;
    });
  }

  stop(): void {
    this.round.abort();
    if (this.isAnswering.value) this.session.ask((run) => run.hush());
  }

  private async during(work: (signal: AbortSignal) => Promise<void>): Promise<void> {
    if (this.isAnswering.value) return;
    this.session.begin();
    this.round = new AbortController();
    const { signal } = this.round;
    [this.isAnswering.value, this.problem.value] = [true, undefined];
    const isLoaded = await this.request(async () => true);
    if (isLoaded && !signal.aborted) await work(signal);
    this.isAnswering.value = false;
  }

  private find(question: Question): Exchange | undefined {
    return this.exchanges.value.find((other) => keyOf(other) === keyOf(question));
  }

  /** The session shows a problem beside Train. One that a question caused belongs beside Ask. */
  private async request<T>(work: (run: Remote<TrainingApi>) => Promise<T>): Promise<T | undefined> {
    const { problem, phase } = this.session;
    const result = await this.session.ask(work);
    if (result !== undefined || !problem.value || phase.value === "failed") return result;
    const lacksTemplate = problem.value.cause?.includes("no chat template");
    this.problem.value = lacksTemplate ? { ...problem.value, cause: NO_TEMPLATE } : problem.value;
    problem.value = undefined;
    this.exchanges.value = this.exchanges.value.filter(
      ({ before, after }) => before?.text || after?.text || before?.step !== undefined,
    );
  }

  /** The base never changes, so it is asked once. False if it was stopped, or failed. */
  private async compare(exchange: Exchange, signal: AbortSignal): Promise<boolean> {
    if (exchange.before?.step === undefined && !(await this.answer(exchange, "before", signal))) return false;
    const step = this.session.history.value.length;
    return step === 0 || exchange.after?.step === step || this.answer(exchange, "after", signal);
  }

  private async answer(question: Question, side: "before" | "after", signal: AbortSignal): Promise<boolean> {
    if (signal.aborted) return false;
    let text = "";
    const show = (answer: Answer | undefined): void => {
      this.exchanges.value = this.exchanges.value.map((old) =>
        keyOf(old) === keyOf(question) ? { ...old, [side]: answer } : old,
      );
    };
    const onText = proxy((piece: string): void => {
      text += piece;
      if (!signal.aborted) show({ text });
    });
    show({ text });
    const { prompt, system, raw } = question;
    const chat = [
      { role: "system", content: system },
      { role: "user", content: prompt },
    ];
    // Always the likeliest token, so that any difference is the adapter's.
    const options = { raw, base: side === "before", temperature: 0, tokens: this.tokens };
    const step = await this.request((run) => run.answer(system ? chat : prompt, options, onText));
    show(step === undefined && !text ? undefined : { text, step });
    return step !== undefined;
  }

  private async readLoss(folder: string): Promise<void> {
    const loss = await readLossBefore(folder);
    if (folder === this.session.record.value?.folder) this.lossBefore.value = loss;
  }
}

function systemMessage(): string {
  return settingsOf("finetune").system.trim();
}

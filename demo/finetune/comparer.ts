/** What the model answers without its adapter, and with it. */
import { computed, effect, signal } from "@preact/signals";
import { proxy } from "comlink";
import type { Session } from "../runs/session.ts";
import { readLossBefore } from "../runs/shelf.ts";
import { webGpu } from "../shell/webgpu.ts";

export interface Answer {
  text: string;
  /** Set once it is whole. */
  step?: number;
}

export interface Question {
  prompt: string;
  raw?: boolean;
  isHeldOut: boolean;
}

export interface Exchange extends Question {
  before?: Answer;
  after?: Answer;
}

const HELD_OUT_SHOWN = 3;
const OWN_KEPT = 5;

export class Comparer {
  /** The visitor's own come first, newest first. */
  readonly exchanges = signal<readonly Exchange[]>([]);
  readonly isAnswering = signal(false);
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
    session.onGiveWay = () => this.stop();
    session.onProgress = (isResting) => {
      if (folder.value && this.lossBefore.value === undefined) this.readLoss(folder.value);
      if (isResting && session.phase.value === "finished") this.compareAll();
    };
  }

  ask(prompt: string): Promise<void> {
    return this.during(async (signal) => {
      const others = this.exchanges.value.filter((other) => other.prompt !== prompt);
      const asked = this.exchanges.value.find((other) => other.prompt === prompt) ?? { prompt, isHeldOut: false };
      this.exchanges.value = [asked, ...others].filter(({ isHeldOut }, index) => isHeldOut || index < OWN_KEPT);
      await this.compare(asked, signal);
    });
  }

  /** The held-out prompts, and the visitor's again if the run has gone on. */
  compareAll(): Promise<void> {
    return this.during(async (signal) => {
      const { session, exchanges } = this;
      const heldOut = (session.setup.value?.prompts ?? []).slice(0, HELD_OUT_SHOWN);
      for (const question of heldOut) {
        if (!exchanges.value.some(({ prompt }) => prompt === question.prompt))
          exchanges.value = [...exchanges.value, { ...question, isHeldOut: true }];
      }
      if (exchanges.value.length === 0) session.news.value = "This data has no held-out prompts. Ask one of your own.";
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
    this.isAnswering.value = true;
    const isLoaded = await this.session.ask(async () => true);
    if (isLoaded && !signal.aborted) await work(signal);
    this.isAnswering.value = false;
  }

  /** The base never changes, so it is asked once. False if it was stopped, or failed. */
  private async compare(exchange: Exchange, signal: AbortSignal): Promise<boolean> {
    if (exchange.before?.step === undefined && !(await this.answer(exchange, "before", signal))) return false;
    const step = this.session.history.value.length;
    return step === 0 || exchange.after?.step === step || this.answer(exchange, "after", signal);
  }

  private async answer({ prompt, raw }: Question, side: "before" | "after", signal: AbortSignal): Promise<boolean> {
    if (signal.aborted) return false;
    let text = "";
    const show = (answer: Answer | undefined): void => {
      this.exchanges.value = this.exchanges.value.map((old) =>
        old.prompt === prompt ? { ...old, [side]: answer } : old,
      );
    };
    const onText = proxy((piece: string): void => {
      text += piece;
      if (!signal.aborted) show({ text });
    });
    show({ text });
    // Always the likeliest token, so that any difference is the adapter's.
    const options = { raw, base: side === "before", temperature: 0, tokens: this.tokens };
    const step = await this.session.ask((run) => run.answer(prompt, options, onText));
    show(step === undefined && !text ? undefined : { text, step });
    return step !== undefined;
  }

  private async readLoss(folder: string): Promise<void> {
    const loss = await readLossBefore(folder);
    if (folder === this.session.record.value?.folder) this.lossBefore.value = loss;
  }
}

import type { Trainer } from "../../src/index.ts";
import { PROMPT } from "./experiment.ts";

/** Training waits while a sample is written, so samples get only this share of the time. */
const TIME_SHARE = 0.1;
/** Text that changes faster than this cannot be read. */
const MIN_PAUSE_MS = 2000;
/** A sample cannot be interrupted, so this is also about how long one can hold up Stop. */
const TARGET_MS = 1500;
const MIN_TOKENS = 24;
const MAX_TOKENS = 280;

export interface Sample {
  /** How many steps the model had taken. */
  step: number;
  text: string;
}

/** Writes samples as long and as often as the adapter can afford. */
export class Sampler {
  private tokens = MIN_TOKENS;
  private dueAt = 0;

  constructor(private readonly trainer: Pick<Trainer, "step" | "generate">) {}

  get isDue(): boolean {
    return performance.now() >= this.dueAt;
  }

  async write(): Promise<Sample> {
    const { step } = this.trainer;
    const started = performance.now();
    const text = await this.trainer.generate(PROMPT, { tokens: this.tokens, seed: step });
    const spentMs = performance.now() - started;
    const affordable = Math.floor((this.tokens * TARGET_MS) / spentMs);
    this.tokens = Math.max(MIN_TOKENS, Math.min(MAX_TOKENS, affordable));
    this.dueAt = started + Math.max(MIN_PAUSE_MS, spentMs / TIME_SHARE);
    return { step, text };
  }
}

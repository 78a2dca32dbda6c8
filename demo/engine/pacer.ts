/** Training waits while a sample is drawn or a checkpoint is written, so each gets only this share of the time. */
const TIME_SHARE = 0.1;

/** Spaces out a chore by what it costs on this adapter. */
export class Pacer {
  private dueAt = 0;

  constructor(private readonly minPauseMs: number) {}

  get isDue(): boolean {
    return performance.now() >= this.dueAt;
  }

  /** The first time may include compiling kernels, so a pause is capped at `maxPauseMs`. */
  async run<T>(chore: () => Promise<T>, maxPauseMs = 30_000): Promise<T> {
    const started = performance.now();
    this.dueAt = Number.POSITIVE_INFINITY;
    try {
      return await chore();
    } finally {
      const spentMs = performance.now() - started;
      this.dueAt = started + Math.max(this.minPauseMs, 2 * spentMs, Math.min(maxPauseMs, spentMs / TIME_SHARE));
    }
  }
}

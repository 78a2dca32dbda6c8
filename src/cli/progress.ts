import type { StepMetrics } from "../train/metrics.ts";
import { count, note } from "./output.ts";

const BAR_WIDTH = 20;
const CLEAR_LINE = "\r\x1b[K";
/** The weight of the newest step in the running estimate of a step's time. */
const SMOOTHING = 0.05;

/** A bar with an estimate on a terminal, and plain lines in a pipe. */
export class Progress {
  private readonly isTerminal = Deno.stderr.isTerminal();
  private seen = 0;
  private stepMs = 0;

  constructor(
    private readonly steps: number,
    private readonly logEvery: number,
  ) {}

  update({ step, loss, valLoss, stepMs, tokensPerSecond, skipped }: StepMetrics): void {
    // The first step pays for compiling the kernels, so the second starts the estimate afresh.
    this.stepMs += (stepMs - this.stepMs) * Math.max(SMOOTHING, 1 / Math.max(1, this.seen));
    const isFirst = this.seen++ === 0;
    const left = isFirst || step === this.steps ? "" : `  ${clock((this.steps - step) * this.stepMs)} left`;
    const figures = `${step}/${this.steps}  loss ${loss.toFixed(3)}`;
    const speed = `${count(tokensPerSecond)} tokens/s${left}`;
    if (skipped) this.line(`warning: step ${step} was skipped, because its gradient is not finite.`);
    if (valLoss !== undefined) this.line(`step ${figures}  validation ${valLoss.toFixed(3)}`);
    else if (!this.isTerminal && (isFirst || step === this.steps || step % this.logEvery === 0)) {
      this.line(`step ${figures}  ${speed}`);
    }
    const bar = "█".repeat(Math.round((BAR_WIDTH * step) / this.steps)).padEnd(BAR_WIDTH, "░");
    this.draw(`${bar} ${figures}  ${speed}`);
  }

  clear(): void {
    this.draw("");
  }

  private line(text: string): void {
    this.clear();
    note(text);
  }

  private draw(text: string): void {
    if (!this.isTerminal) return;
    // A line that wrapped could not be drawn over.
    const columns = Deno.consoleSize().columns || 80;
    Deno.stderr.writeSync(new TextEncoder().encode(CLEAR_LINE + text.slice(0, columns - 1)));
  }
}

export function clock(ms: number): string {
  const seconds = Math.round(ms / 1000);
  const [hours, minutes] = [Math.floor(seconds / 3600), Math.floor(seconds / 60) % 60];
  if (hours > 0) return `${hours} h ${minutes} min`;
  return minutes > 0 ? `${minutes} min ${seconds % 60} s` : `${seconds} s`;
}

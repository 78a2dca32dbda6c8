import type { CompileProgress } from "../gpu/compiler.ts";
import type { Progress as Task } from "../io/host.ts";
import type { StepMetrics } from "../train/metrics/metrics.ts";
import type { TuningProgress } from "../train/tuning/first-use.ts";
import { count, note, printable } from "./output.ts";

const BAR_WIDTH = 20;
const CLEAR_LINE = "\r\x1b[K";
/** The weight of the newest step in the running estimate of a step's time. */
const SMOOTHING = 0.05;

/** A bar with an estimate on a terminal, and plain lines in a pipe. */
export class Progress {
  private seen = 0;
  private stepMs = 0;

  constructor(
    private readonly steps: number,
    private readonly logEvery: number,
    private readonly split: string,
  ) {}

  update({ step, loss, valLoss, stepMs, tokensPerSecond, skipped }: StepMetrics): void {
    // The first step pays for compiling the kernels, so the second starts the estimate afresh.
    this.stepMs += (stepMs - this.stepMs) * Math.max(SMOOTHING, 1 / Math.max(1, this.seen));
    const isFirst = this.seen++ === 0;
    const left = isFirst || step === this.steps ? "" : `  ${clock((this.steps - step) * this.stepMs)} left`;
    const figures = `${step}/${this.steps}  loss ${loss.toFixed(3)}`;
    const speed = `${count(tokensPerSecond)} tokens/s${left}`;
    if (skipped) showNotice(`warning: step ${step} was skipped, because its gradient is not finite.`);
    if (valLoss !== undefined) showNotice(`step ${figures}  ${this.split} ${valLoss.toFixed(3)}`);
    else if (!Deno.stderr.isTerminal() && (isFirst || step === this.steps || step % this.logEvery === 0)) {
      showNotice(`step ${figures}  ${speed}`);
    }
    draw(`${bar(step / this.steps)} ${figures}  ${speed}`);
  }

  clear(): void {
    draw("");
  }
}

/** Smaller tasks are over too soon to mention. */
const MIN_TASK_BYTES = 2 ** 22;

let lastShown = "";

/** A download or the like: a bar on a terminal, and a line for each quarter in a pipe. */
export function showTask({ task, done, total }: Task): void {
  if (total < MIN_TASK_BYTES) return;
  const parts = Deno.stderr.isTerminal() ? 100 : 4;
  const share = Math.floor((parts * done) / total) / parts;
  const text = `${printable(task)}: ${Math.round(100 * share)}% of ${count(total / 1e6)} MB`;
  if (text === lastShown) return;
  lastShown = text;
  if (Deno.stderr.isTerminal()) draw(done < total ? `${bar(share)} ${text}` : "");
  else note(text);
}

/** A line of its own, in place of any bar. */
export function showNotice(text: string): void {
  draw("");
  note(text);
}

/** A bar on a terminal, or one line at the start in a pipe, and then the outcome. */
export function showTuning({ share, timed, shapes, summary }: TuningProgress): void {
  const task = "Tuning the kernels for this run";
  if (Deno.stderr.isTerminal()) draw(share < 1 ? `${bar(share)} ${task}: ${timed} of ${shapes} shapes` : "");
  else if (share === 0) note(`${task}, which takes about ten seconds.`);
  if (summary) note(summary);
}

/** Most drivers are done sooner than this, and then there is nothing to say. */
const COMPILE_QUIET_MS = { terminal: 500, pipe: 3000 };
const COMPILE_LINE_EVERY_MS = 10_000;

/** When the kernels that are now compiling should next be mentioned. */
let nextCompileMention: number | undefined;

/** A bar on a terminal, and a line now and then in a pipe. */
export function showCompiling({ done, total }: CompileProgress): void {
  const isTerminal = Deno.stderr.isTerminal();
  nextCompileMention ??= performance.now() + COMPILE_QUIET_MS[isTerminal ? "terminal" : "pipe"];
  const isDue = performance.now() >= nextCompileMention;
  if (done === total) nextCompileMention = undefined;
  if (!isDue) return;
  const text = `Compiling kernels: ${done} of ${total}`;
  if (isTerminal) draw(done < total ? `${bar(done / total)} ${text}` : "");
  else if (done < total) {
    note(text);
    nextCompileMention = performance.now() + COMPILE_LINE_EVERY_MS;
  }
}

function bar(share: number): string {
  return "█".repeat(Math.round(BAR_WIDTH * share)).padEnd(BAR_WIDTH, "░");
}

function draw(text: string): void {
  if (!Deno.stderr.isTerminal()) return;
  // A line that wrapped could not be drawn over.
  const columns = Deno.consoleSize().columns || 80;
  Deno.stderr.writeSync(new TextEncoder().encode(CLEAR_LINE + text.slice(0, columns - 1)));
}

export function clock(ms: number): string {
  const seconds = Math.round(ms / 1000);
  const [hours, minutes] = [Math.floor(seconds / 3600), Math.floor(seconds / 60) % 60];
  if (hours > 0) return `${hours} h ${minutes} min`;
  return minutes > 0 ? `${minutes} min ${seconds % 60} s` : `${seconds} s`;
}

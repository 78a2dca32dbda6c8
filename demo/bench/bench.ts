/** The benchmark page's state. It does one job at a time, since two would spoil each other's timings. */
import { computed, signal } from "@preact/signals";
import { proxy, type Remote, wrap } from "comlink";
import type { Problem } from "../run/problem.ts";
import { tuningCache } from "../run/tuning-cache.ts";
import type { Jobs, Measured, Settings, Tuned } from "./worker.ts";

export type Phase = "idle" | "measuring" | "tuning" | "stopped" | "finished" | "failed";

export class Bench {
  readonly phase = signal<Phase>("idle");
  readonly progress = signal("");
  readonly measured = signal<Measured | undefined>(undefined);
  readonly tuned = signal<Tuned | undefined>(undefined);
  readonly problem = signal<Problem | undefined>(undefined);
  readonly isBusy = computed(() => this.phase.value === "measuring" || this.phase.value === "tuning");
  private interrupt: (() => void) | undefined;

  measure(settings: Settings): Promise<void> {
    return this.inWorker("measuring", async (jobs, onProgress) => {
      this.measured.value = await jobs.measure(settings, proxy(tuningCache), onProgress);
    });
  }

  tune(settings: Settings): Promise<void> {
    return this.inWorker("tuning", async (jobs, onProgress) => {
      this.tuned.value = await jobs.tune(settings, proxy(tuningCache), onProgress);
    });
  }

  stop(): void {
    this.interrupt?.();
  }

  /** Each job has its own worker. Ending it frees the device and the ranks, even in the middle of a reference. */
  private async inWorker(
    phase: Phase,
    job: (jobs: Remote<Jobs>, onProgress: (text: string) => void) => Promise<void>,
  ): Promise<void> {
    if (this.isBusy.value) return;
    const worker = new Worker(new URL("./worker.ts", import.meta.url), { type: "module" });
    const interrupted = new Promise<Phase>((resolve, reject) => {
      this.interrupt = () => resolve("stopped");
      worker.onerror = ({ message }) => reject(new Error(message || "The benchmark's code could not be loaded."));
    });
    const onProgress = proxy((text: string): void => {
      this.progress.value = text;
    });
    this.problem.value = undefined;
    this.progress.value = "";
    this.phase.value = phase;
    try {
      const finished = job(wrap<Jobs>(worker), onProgress).then((): Phase => "finished");
      this.phase.value = await Promise.race([finished, interrupted]);
    } catch (error) {
      this.problem.value = problemOf(error);
      this.phase.value = "failed";
    } finally {
      worker.terminate();
    }
  }
}

function problemOf(error: unknown): Problem {
  const cause = error instanceof Error ? error.message : String(error);
  // An error loses its class on the way out of a worker, but keeps its name.
  return error instanceof Error && error.name === "InputError"
    ? { title: "These settings cannot be run", cause, advice: "Change the suite or the filter, and try again." }
    : { title: "The run failed", cause, advice: "Close other tabs that use the GPU, reload the page and try again." };
}

import { signal } from "@preact/signals";
import { proxy } from "comlink";
import type { QuickCheck, Report } from "../../src/index.ts";
import { tuningCache } from "../engine/engine.ts";
import { Job } from "../engine/job.ts";
import type { KernelsApi, Measured, Selection } from "../engine/kernels-worker.ts";
import { startKernelsWorker } from "../engine/workers.ts";
import { settingsOf } from "../experiment/address.ts";
import { commandOf } from "../experiment/experiments.ts";

export const job = new Job<KernelsApi>(startKernelsWorker);
export const progress = signal("");
export const checks = signal<readonly QuickCheck[]>([]);
export const measured = signal<Measured | undefined>(undefined);
export const tuned = signal<Record<string, string> | undefined>(undefined);

/** By operation, the rungs' results from the last time that its ladder was timed whole. */
export const ladderTimes = signal<Readonly<Record<string, Report["kernels"]>>>({});

const onProgress = (): ((text: string) => void) =>
  proxy((text: string) => {
    progress.value = text;
  });

function selection(): Selection {
  const { suite, depth, filter } = settingsOf("kernels");
  const suites = suite === "selection" ? undefined : ([suite] as Selection["suites"]);
  return { suites, quick: depth === "quick", filter: filter.trim() || undefined };
}

export function command(): string {
  const { suites = [], quick, filter } = selection();
  return commandOf("bench", ...suites, ...(quick ? ["--quick"] : []), ...(filter ? [`--filter=${filter}`] : []));
}

export function benchmark(): Promise<void> {
  return job.run("Measuring…", async (engine) => {
    measured.value = await engine.call((api) => api.measure(selection(), tuningCache(), onProgress()));
  });
}

export function timeLadder(operation: string): Promise<void> {
  const ladder: Selection = { suites: ["kernels"], quick: selection().quick, filter: `^${operation},` };
  return job.run("Measuring…", async (engine) => {
    const found = await engine.call((api) => api.measure(ladder, tuningCache(), onProgress()));
    measured.value = found;
    ladderTimes.value = { ...ladderTimes.value, [operation]: found.report.kernels };
  });
}

export function check(): Promise<void> {
  const onCheck = (result: QuickCheck): void => {
    [checks.value, progress.value] = [[...checks.value, result], result.name];
  };
  return job.run("Checking…", (engine) => {
    checks.value = [];
    return engine.call((api) => api.check(proxy(onCheck)));
  });
}

export function tune(): Promise<void> {
  return job.run("Tuning…", async (engine) => {
    tuned.value = (await engine.call((api) => api.tune(selection(), tuningCache(), onProgress()))).pinned;
  });
}

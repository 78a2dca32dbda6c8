import { computed, effect, signal, untracked } from "@preact/signals";
import { proxy } from "comlink";
import { describeLayout, type LayoutDescription, recipes } from "../../src/index.ts";
import { tuningCache } from "../engine/engine.ts";
import { Job } from "../engine/job.ts";
import type { TrainingApi } from "../engine/training-worker.ts";
import { startTrainingWorker } from "../engine/workers.ts";
import { change, settingsOf } from "../experiment/address.ts";
import type { Settings } from "../experiment/control.ts";
import { runSpecOf, wordsOf } from "../experiment/experiments.ts";
import { messageOf } from "../shell/problem.ts";
import type { Measurement } from "./measure.ts";

/** Each has a device and its own compiled kernels, and more could take a tab down. */
const MAX_WORKERS = 16;

export type Described = (LayoutDescription & { fault?: undefined }) | { fault: string };

/** The layout that some settings make, or why they make none. */
export function describe(settings: Settings): Described {
  const { recipe, overrides } = runSpecOf("shard", settings);
  if (!Number.isInteger(Number(overrides["data.microBatch"]))) {
    const [replicas, parts, batch] = ["parallel.dp", "microBatches", "data.globalBatch"].map((key) => settings[key]);
    return {
      fault: `dp × micro-batches (${replicas} × ${parts}) must divide the batch (${batch}), since each replica cuts its share into whole sequences.`,
    };
  }
  try {
    const layout = describeLayout(recipes[recipe].recipe, overrides);
    if (layout.ranks.length <= MAX_WORKERS) return layout;
    return {
      fault: `This takes ${layout.ranks.length} workers, and the lab starts at most ${MAX_WORKERS}. The command starts up to 64.`,
    };
  } catch (error) {
    return { fault: messageOf(error) };
  }
}

export const layout = computed(() => describe(settingsOf("shard")));
export const job = new Job<TrainingApi>(startTrainingWorker);
export const selectedRank = signal(0);

/** Every layout measured during this visit, by the words of its command. */
export const measured = signal<Readonly<Record<string, Measurement>>>({});

const currentKey = computed(() => wordsOf(runSpecOf("shard", settingsOf("shard"))).join(" "));
export const measurement = computed((): Measurement | undefined => measured.value[currentKey.value]);

effect(() => {
  void currentKey.value;
  untracked(() => {
    job.giveWay();
    [selectedRank.value, job.problem.value, job.status.value] = [0, undefined, "Ready."];
  });
});

export function measure(): Promise<void> {
  change("shard", {}); // So that the address has all the settings.
  const [key, spec] = [currentKey.value, runSpecOf("shard", settingsOf("shard"))];
  const onUpdate = (soFar: Measurement): void => {
    measured.value = { ...measured.value, [key]: soFar };
    const isShardedDone = soFar.sharded.length === Number(settingsOf("shard")["trainer.steps"]);
    if (!job.isBusy.value) return;
    job.status.value = soFar.replay ? "Training on one rank…" : isShardedDone ? "Timing each rank alone…" : "Training…";
  };
  return job.run("Starting the workers…", (engine) =>
    engine.call((api) => api.compareLayouts(spec, tuningCache(), proxy(onUpdate))),
  );
}

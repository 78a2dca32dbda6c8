/** The public API. Everything here is a promise, so it is small. */

export { type LadderListing, listLadders } from "./bench/listings.ts";
export { renderHtml } from "./bench/render/html.ts";
export type { Report } from "./bench/report.ts";
export { runBenchmark } from "./bench/run.ts";
export { tune } from "./bench/tune.ts";
export { checkKernels, type QuickCheck } from "./checks/doctor.ts";
export type { Clip } from "./data/clips/clip.ts";
export { pixelsOf } from "./data/clips/grid.ts";
export type { SampleOptions } from "./data/diffusion/draw.ts";
export { InputError } from "./errors.ts";
export { FolderStore } from "./io/folder-store.ts";
export { withHub } from "./io/hub-store.ts";
export { MemoryStore } from "./io/memory-store.ts";
export { OpfsStore } from "./io/opfs-store.ts";
export type { Store } from "./io/store.ts";
export type { RankEvent } from "./parallel/recorder.ts";
export type { Timeline } from "./parallel/timeline.ts";
export { describeLayout, type LayoutDescription } from "./planner/layout.ts";
export { recipes } from "./recipes/recipes.ts";
export type { Evaluation } from "./train/evaluate.ts";
export type { GenerateOptions, Inspection } from "./train/generate.ts";
export type { StepMetrics } from "./train/metrics.ts";
export type { Monitor } from "./train/monitors.ts";
export type { Recipe, RecipeInput } from "./train/recipe-fields.ts";
export { TrainedModel } from "./train/trained-model.ts";
export { type RunOptions, Trainer, type TrainerOptions } from "./train/trainer.ts";
export type { TuningCache } from "./train/tuning-cache.ts";

/** What a run would take, from the very programs that would run it. It needs no GPU and allocates no tensor. */

import { depthOf } from "../families.ts";
import { countWorkers, type Layout, MAX_WORKERS } from "../parallel/layout.ts";
import { chunksOfStage, layersOf } from "../parallel/placement.ts";
import { scheduleOf, slotsOf } from "../parallel/schedule.ts";
import type { Action } from "../parallel/schedules/action.ts";
import { treatmentOf, weightSpecs } from "../train/blocks.ts";
import { sizeOf } from "../train/checkpoint/whole-tensors.ts";
import { countMicroBatches } from "../train/micro-batches.ts";
import type { Recipe } from "../train/recipe/fields.ts";
import { count } from "../util/format.ts";
import { range, sum } from "../util/math.ts";
import { TRUE_OVER_PREDICTED } from "./accuracy.ts";
import { assumptionsOf } from "./assumptions.ts";
import { withSharedLinks } from "./collective-time.ts";
import type { Hardware } from "./hardware.ts";
import { type ChunkCost, makeUpOf, type StageCost, traceStage } from "./stage.ts";
import {
  type Hidden,
  type Repeated,
  stepOf,
  type Timing,
  timeOnCluster,
  timeOnOneAdapter,
  timeOnSharedDevice,
  totalOf,
} from "./timing.ts";
import type { Collective, Overlap } from "./work.ts";

const DEFAULT_OVERLAP: readonly Overlap[] = ["gradients", "parameters", "pipeline", "context"];
const MS_PER_DAY = 86_400_000;

export interface PlanSettings {
  /**
   * The traffic that another engine is assumed to hide. The default is all but "tensor", "experts" and Ulysses' "context", or with
   * `parallel.overlap` what our own programs hide. Nothing overlaps on the adapter at hand.
   */
  overlap?: readonly Overlap[];
  /** The number of tokens to train on, from which the plan works out `days`. */
  tokens?: number;
  /** Keeps what several plans of one model have in common. */
  cache?: Map<string, unknown>;
  /** Hears how many instructions and weights were traced, which is what a plan's own time depends on. */
  onTraced?(count: number): unknown;
}

/** One rank of a pipeline stage, in one step. */
export interface StagePlan {
  stage: number;
  memory: StageCost["memory"] & { saved: number; total: number };
  /** The parts of `memory` that are smaller on an engine that allocates as it goes, and their total there. */
  expectedMemory: { saved: number; scratch: number; total: number };
  bytesSent: number;
  collectives: Omit<Collective, "ms">[];
}

export interface Plan extends Timing {
  recipe: Recipe;
  hardware: Hardware;
  workers: number;
  parameters: number;
  trainableParameters: number;
  /** The FLOPs of every launch on every rank. */
  flopsPerStep: number;
  /** The FLOPs of the matmuls and attention alone, without any that activation checkpointing repeats. */
  modelFlopsPerStep: number;
  /** These three are the most that any one rank needs. Shardlab allocates `peakBytes`, which is the worst case. */
  peakBytes: number;
  expectedBytes: number;
  bytesSent: number;
  stages: StagePlan[];
  /** On described hardware, a range that the step's time is likely to lie in. See accuracy.ts. */
  stepMsRange?: [number, number];
  /** The part of `timeMs.compute` that computes again what was not saved. */
  recomputeMs: number;
  tokensPerSecond: number;
  /** Model FLOPs utilisation (MFU): the model's FLOPs a second, over the devices' peak. */
  utilisation: number;
  days?: number;
  fits: boolean;
  misfit?: string;
  assumptions: string[];
}

export function planRecipe(recipe: Recipe, hardware: Hardware, settings: PlanSettings = {}): Plan {
  const { parallel, data } = recipe;
  const { tokens, cache = new Map() } = settings;
  const hidden = settings.overlap ?? hiddenByDefault(parallel);
  const isShared = hardware.local !== undefined && parallel.transport === "shared";
  const [workers, microBatches] = [countWorkers(parallel), countMicroBatches(recipe)];
  const costs = traceStages(recipe, isShared ? withSharedLinks(hardware) : hardware);
  for (const { traced } of new Set(costs)) settings.onTraced?.(traced);
  const schedules = range(parallel.pp).map((stage) => scheduleOf(parallel, stage, microBatches));
  const numbered = costs.map(({ chunks }, stage) =>
    chunksOfStage(parallel, stage).map((chunk, visit) => [chunk, chunks[visit]] as const),
  );
  const pipeline = { stages: costs, chunks: new Map(numbered.flat()), schedules, microBatches };
  const overAllRanks = (figure: "flops" | "modelFlops"): number =>
    Math.round((workers / parallel.pp) * totalOf(pipeline, (work) => work[figure]));

  const stages = costs.map((cost, stage): StagePlan => {
    const saved = sum(numbered[stage].map(([chunk, { savedBytes }]) => savedBytes * slotsOf(schedules[stage], chunk)));
    const collectives = addUp(stepOf(cost, microBatches));
    const memory = { ...cost.memory, saved, total: saved + sum(Object.values(cost.memory)) };
    const even = { saved: mostSavedAtOnce(schedules[stage], pipeline.chunks), scratch: cost.expectedScratchBytes };
    const expectedMemory = { ...even, total: sum(Object.values({ ...cost.memory, ...even })) };
    return { stage, memory, expectedMemory, collectives, bytesSent: sum(collectives.map(({ bytes }) => bytes)) };
  });
  const timing = !hardware.local
    ? timeOnCluster(pipeline, hidden, hardware)
    : isShared
      ? timeOnSharedDevice(pipeline, workers / parallel.pp)
      : timeOnOneAdapter(pipeline, workers / parallel.pp, hardware.local.fill);
  const modelFlopsPerStep = overAllRanks("modelFlops");
  const tokensPerStep = data.globalBatch * data.seqLength;
  const [least, most] = TRUE_OVER_PREDICTED;
  const misfit = misfitOf(stages, costs, hardware, workers);
  return {
    ...countParameters(recipe, cache),
    flopsPerStep: overAllRanks("flops"),
    modelFlopsPerStep,
    peakBytes: Math.max(...stages.map(({ memory }) => memory.total)),
    expectedBytes: Math.max(...stages.map(({ expectedMemory }) => expectedMemory.total)),
    bytesSent: Math.max(...stages.map(({ bytesSent }) => bytesSent)),
    ...timing,
    stepMsRange: hardware.local ? undefined : [timing.stepMs * least, timing.stepMs * most],
    recomputeMs:
      (timing.timeMs.compute * totalOf(pipeline, (work) => work.repeatedMs)) /
      totalOf(pipeline, (work) => work.computeMs),
    tokensPerSecond: (1000 * tokensPerStep) / timing.stepMs,
    utilisation: modelFlopsPerStep / timing.stepMs / (1e9 * peakTflops(recipe, hardware, workers)),
    days: tokens && ((tokens / tokensPerStep) * timing.stepMs) / MS_PER_DAY,
    fits: misfit === undefined,
    ...{ misfit, workers, stages, hardware, recipe },
    assumptions: assumptionsOf(recipe, hardware, hidden),
  };
}

/**
 * The most that a stage has saved at one moment. Shardlab gives each chunk slots for its own busiest moment, but a stage's
 * chunks are not all at their busiest together.
 */
function mostSavedAtOnce(actions: readonly Action[], chunks: ReadonlyMap<number, ChunkCost>): number {
  const lastPass = actions[actions.length - 1].pass;
  let [held, most] = [0, 0];
  for (const { pass, chunk } of actions) {
    held +=
      (Number(pass === "forward") - Number(pass === lastPass)) * (chunks.get(chunk) as ChunkCost).expectedSavedBytes;
    most = Math.max(most, held);
  }
  return most;
}

function hiddenByDefault({ overlap, context }: Layout): Hidden {
  if (overlap) return "traced";
  // A ring attends to one block while the next travels. Ulysses cannot attend until its all-to-all is complete.
  return DEFAULT_OVERLAP.filter((kind) => kind !== "context" || context === "ring");
}

/** The peak arithmetic of all the devices together. */
function peakTflops({ trainer: { precision } }: Recipe, hardware: Hardware, workers: number): number {
  const { tflops, tflopsF32, tflopsFp8, attentionShare, local } = hardware;
  // An adapter has no published peak, and its `tflops` is only what one rank's matmul reached. Attention may have done
  // better, and one rank uses just the part `fill` of the adapter, so several together go faster still.
  if (local) return (tflops * Math.max(1, attentionShare)) / local.fill;
  return workers * ((precision === "f32" && tflopsF32) || (precision === "fp8" && tflopsFp8) || tflops);
}

/** Middle stages with the same kinds of layer cost the same, so only one of them is traced. */
function traceStages(recipe: Recipe, hardware: Hardware): StageCost[] {
  const { pp } = recipe.parallel;
  const traced = new Map<string, StageCost>();
  return range(pp).map((stage) => {
    const chunks = chunksOfStage(recipe.parallel, stage).map((chunk) =>
      layersOf(recipe.parallel, depthOf(recipe.model), chunk),
    );
    const key = `${stage === 0} ${stage === pp - 1} ${chunks.map((chunk) => makeUpOf(recipe.model, chunk))}`;
    if (!traced.has(key)) traced.set(key, traceStage(recipe, stage, hardware));
    return traced.get(key) as StageCost;
  });
}

type ParameterCounts = Pick<Plan, "parameters" | "trainableParameters">;

/** A router's bias is not learned, so transformers does not count it as a parameter either. */
export function countParameters(recipe: Recipe, cache: Map<string, unknown>): ParameterCounts {
  const key = JSON.stringify([recipe.model, recipe.lora]);
  if (!cache.has(key)) {
    const specs = weightSpecs(recipe.model, recipe.lora).filter(({ balanceRate }) => balanceRate === undefined);
    const trained = specs.filter((spec) => !treatmentOf(recipe, spec).isFrozen);
    cache.set(key, { parameters: sum(specs.map(sizeOf)), trainableParameters: sum(trained.map(sizeOf)) });
  }
  return cache.get(key) as ParameterCounts;
}

function addUp(step: readonly Repeated[]): StagePlan["collectives"] {
  const all = step.flatMap(([{ collectives }, times]) => collectives.map((collective) => ({ ...collective, times })));
  return [...Map.groupBy(all, ({ name, kind }) => name + kind).values()].map((alike) => ({
    name: alike[0].name,
    kind: alike[0].kind,
    count: sum(alike.map((one) => one.times * one.count)),
    bytes: Math.round(sum(alike.map((one) => one.times * one.bytes))),
  }));
}

function misfitOf(
  stages: readonly StagePlan[],
  costs: readonly StageCost[],
  { memoryGb, local }: Hardware,
  workers: number,
): string | undefined {
  // This adapter would run Shardlab's own programs, which allocate for the worst case.
  const totals = stages.map(({ memory, expectedMemory }) => (local ? memory : expectedMemory).total);
  const needed = local ? (sum(totals) * workers) / stages.length : Math.max(...totals);
  if (needed > memoryGb * 2 ** 30) {
    const [needs, has] = [needed / 2 ** 30, memoryGb].map((gib) => Number(gib.toPrecision(3)));
    return `${local ? "The ranks together need" : "A rank needs"} ${needs} GiB, and the device has ${has}.`;
  }
  if (!local) return undefined;
  if (workers > MAX_WORKERS) return `It has ${count(workers)} workers, and ${MAX_WORKERS} can run here.`;
  const tooLarge = costs.map(({ largest }) => largest).find(({ bytes }) => bytes > local.maxBindingBytes);
  return tooLarge && `This adapter has no buffer large enough for ${tooLarge.name}.`;
}

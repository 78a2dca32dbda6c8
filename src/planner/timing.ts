/**
 * From the work of each pass to the time of a step. It simulates the pipeline's schedule, with the estimated duration
 * of each pass. Unlike a plan's memory and FLOPs, which are counted, these times are only a model.
 */

import type { Purpose } from "../graph/collective.ts";
import { type Action, PASSES } from "../parallel/schedules/action.ts";
import { type Simulation, simulate, type TimedTask } from "../parallel/simulate.ts";
import { sum } from "../util/math.ts";
import type { Hardware } from "./hardware.ts";
import type { ChunkCost, StageCost } from "./stage.ts";
import type { Collective, Overlap, Work } from "./work.ts";

export interface Timing {
  stepMs: number;
  /** Idle time over busy time in the passes, if each rank had a device: (pp − 1) / (v · m) for equal stages. */
  bubble: number;
  /** How the average rank spends the step. Communication counts only the traffic that does not overlap with compute. */
  timeMs: { compute: number; communication: number; idle: number };
  /** That rank's traffic by kind. The exposed parts add up to `timeMs.communication`. */
  traffic: TrafficTime[];
}

export interface TrafficTime {
  kind: Purpose;
  /** What it adds to the step, which includes the slowing of any compute that it hides behind. */
  exposedMs: number;
  hiddenMs: number;
}

export interface Pipeline {
  stages: readonly StageCost[];
  /** By the chunk's number. */
  chunks: ReadonlyMap<number, ChunkCost>;
  schedules: readonly (readonly Action[])[];
  microBatches: number;
}

interface PassTime {
  /** How long the rank is taken up. */
  busy: number;
  /** How much later its result reaches the next rank. */
  delay: number;
}

/**
 * Plays each stage's schedule. A micro-batch is one chain of passes: forwards through every chunk, and then backwards.
 */
export function simulatePipeline(schedules: Pipeline["schedules"], timeOf: (action: Action) => PassTime): Simulation {
  const passes = 2 * new Set(schedules.flat().map(({ chunk }) => chunk)).size;
  const taskOf = (action: Action): TimedTask => {
    // Nothing waits for the weights' gradients, and their own stage has done all that they need.
    if (action.pass === "weight-gradient") return { duration: timeOf(action).busy };
    const place = action.pass === "forward" ? action.chunk : passes - 1 - action.chunk;
    const [link, { busy, delay }] = [passes * action.microBatch + place, timeOf(action)];
    return { duration: busy, delay, needs: place === 0 ? undefined : link - 1, sends: link };
  };
  return simulate(schedules.map((actions) => actions.map(taskOf)));
}

function workAt({ chunks }: Pipeline, { pass, chunk }: Action): Work {
  return (chunks.get(chunk) as ChunkCost).passes[PASSES.indexOf(pass)];
}

/** The kinds of traffic that another engine is assumed to hide, or "traced" for what `parallel.overlap` hides here. */
export type Hidden = readonly Overlap[] | "traced";

/** The step when each rank has a device. */
export function timeOnCluster(pipeline: Pipeline, hidden: Hidden, { overlapCost }: Hardware): Timing {
  const { stages, schedules } = pipeline;
  // `cover` is the compute of another pass, beside which the work's traffic may run.
  const timeOf = (work: Work, cover?: number): PassTime & { traffic: TrafficTime[] } => {
    const shareOf = hidden === "traced" ? tracedShares(work, cover) : assumedShares(work, hidden, cover);
    const traffic = work.collectives.map(({ kind, ms }) => {
      // A pipeline's sends are small, and take next to nothing from the compute.
      const hiddenMs = ms * shareOf(kind) * (kind === "pipeline" ? 1 : 1 - overlapCost);
      return { kind, hiddenMs, exposedMs: ms - hiddenMs };
    });
    const delay = sum(traffic.map(({ kind, hiddenMs }) => (kind === "pipeline" ? hiddenMs : 0)));
    return { busy: work.computeMs + sum(traffic.map(({ exposedMs }) => exposedMs)), delay, traffic };
  };
  const distinct = new Set(stages.flatMap(({ chunks }) => chunks.flatMap(({ passes }) => passes)));
  const passes = new Map([...distinct].map((work) => [work, timeOf(work)]));
  const passTime = (action: Action): PassTime => passes.get(workAt(pipeline, action)) as PassTime;
  // Gradients travel during the last micro-batch's backward pass. Other engines also gather the updated weights during
  // the next step's first forward pass, and ours does not.
  const tails = stages.map(({ chunks, reduction, update }) => {
    const computeMs = (pass: number): number => sum(chunks.map(({ passes }) => passes.at(pass)?.computeMs ?? 0));
    return [timeOf(reduction, computeMs(-1)), timeOf(update, hidden === "traced" ? 0 : computeMs(0))];
  });

  const { ends, bubble } = simulatePipeline(schedules, passTime);
  const stepMs = Math.max(...ends.map((end, stage) => end + sum(tails[stage].map(({ busy }) => busy))));
  const inPasses = stages.flatMap(({ chunks }) => chunks.flatMap((chunk) => chunk.passes));
  const traffic = addUpByKind([
    ...inPasses.map((work) => [passes.get(work)?.traffic ?? [], pipeline.microBatches / stages.length] as const),
    ...tails.flat().map((tail) => [tail.traffic, 1 / stages.length] as const),
  ]);
  const compute = totalOf(pipeline, ({ computeMs }) => computeMs) / stages.length;
  const communication = sum(traffic.map(({ exposedMs }) => exposedMs));
  const idle = Math.max(0, stepMs - compute - communication);
  return { stepMs, bubble, timeMs: { compute, communication, idle }, traffic };
}

/** The share of each kind of a pass's traffic that runs beside compute. */
type HiddenShare = (kind: Purpose) => number;

/** Traffic hides for as long as the compute lasts. The ring's has only attention to hide behind. */
function assumedShares(work: Work, hidden: readonly Overlap[], cover = work.computeMs): HiddenShare {
  const overlaps = (kind: Purpose): boolean => hidden.includes(kind as Overlap);
  const shareUnder = (computeMs: number, isWanted: (kind: Purpose) => boolean): number =>
    Math.min(1, computeMs / trafficMs(work, ({ kind }) => isWanted(kind))) || 0;
  const ring = shareUnder(work.attentionMs, (kind) => kind === "context");
  const others = shareUnder(cover, (kind) => overlaps(kind) && kind !== "pipeline" && kind !== "context");
  return (kind) => (!overlaps(kind) ? 0 : kind === "pipeline" ? 1 : kind === "context" ? ring : others);
}

/** The trace says how long the pass waits in all, and the kinds of traffic share that in proportion. */
function tracedShares(work: Work, cover = 0): HiddenShare {
  const exposed = Math.max(0, work.exposedMs - cover) / trafficMs(work, ({ kind }) => kind !== "pipeline") || 0;
  return (kind) => (kind === "pipeline" ? 1 : Math.max(0, 1 - exposed));
}

function addUpByKind(lists: readonly (readonly [readonly TrafficTime[], times: number])[]): TrafficTime[] {
  const all = lists.flatMap(([list, times]) => list.map((one) => ({ ...one, times })));
  return [...Map.groupBy(all, ({ kind }) => kind)].map(([kind, alike]) => ({
    kind,
    exposedMs: sum(alike.map(({ exposedMs, times }) => times * exposedMs)),
    hiddenMs: sum(alike.map(({ hiddenMs, times }) => times * hiddenMs)),
  }));
}

/** On one adapter nothing hides. `times` scales the traffic of one rank of every stage. */
function allExposed(pipeline: Pipeline, times: number): TrafficTime[] {
  const exposed = ({ kind, ms }: Collective): TrafficTime => ({ kind, exposedMs: ms, hiddenMs: 0 });
  return addUpByKind(worksOf(pipeline).map(([work, repeats]) => [work.collectives.map(exposed), times * repeats]));
}

function trafficMs({ collectives }: Work, isWanted = (_: Collective): boolean => true): number {
  return sum(collectives.filter(isWanted).map(({ ms }) => ms));
}

/**
 * The step when each rank has a worker, and all share one adapter. Launches and waits happen in each rank's own thread,
 * so they run side by side. Kernels compete for the adapter, of which one rank alone uses the share `fill`. The step
 * takes as long as the pipeline's schedule does, or as the adapter needs for all the stages' work, whichever is more.
 */
export function timeOnOneAdapter(pipeline: Pipeline, ranksEachStage: number, fill: number): Timing {
  const { stages, schedules } = pipeline;
  const adapterMs = ({ computeMs, launchMs }: Work): number => ranksEachStage * fill * (computeMs - launchMs);
  const busyMs = (work: Work): number => Math.max(work.computeMs, work.launchMs + adapterMs(work)) + trafficMs(work);
  const passTime = (action: Action): PassTime => ({ busy: busyMs(workAt(pipeline, action)), delay: 0 });
  const { ends, bubble } = simulatePipeline(schedules, passTime);
  const chain = Math.max(
    ...stages.map(({ reduction, update }, stage) => ends[stage] + busyMs(reduction) + busyMs(update)),
  );

  const compute = totalOf(pipeline, (work) => adapterMs(work) + work.launchMs / stages.length);
  const communication = totalOf(pipeline, trafficMs) / stages.length;
  const stepMs = Math.max(chain, compute + communication);
  const timeMs = { compute, communication, idle: Math.max(0, stepMs - compute - communication) };
  return { stepMs, bubble, timeMs, traffic: allExposed(pipeline, 1 / stages.length) };
}

/**
 * The step under `parallel.transport=shared`. One thread queues the work of all the ranks on one device, which takes it
 * in turn and never waits. So the step is the sum of it all, whatever the schedule is.
 */
export function timeOnSharedDevice(pipeline: Pipeline, ranksEachStage: number): Timing {
  const compute = ranksEachStage * totalOf(pipeline, ({ computeMs }) => computeMs);
  const communication = ranksEachStage * totalOf(pipeline, trafficMs);
  const passTime = (action: Action): PassTime => ({ busy: workAt(pipeline, action).computeMs, delay: 0 });
  const { bubble } = simulatePipeline(pipeline.schedules, passTime);
  const timeMs = { compute, communication, idle: 0 };
  return { stepMs: compute + communication, bubble, timeMs, traffic: allExposed(pipeline, ranksEachStage) };
}

/** Some work, and how many times a step does it. */
export type Repeated = [Work, times: number];

/** All the work of a step, for one rank of a stage. */
export function stepOf({ chunks, reduction, update }: StageCost, microBatches: number): Repeated[] {
  const passes = chunks.flatMap((chunk) => chunk.passes.map((work): Repeated => [work, microBatches]));
  return [...passes, [reduction, 1], [update, 1]];
}

function worksOf({ stages, microBatches }: Pipeline): Repeated[] {
  return stages.flatMap((stage) => stepOf(stage, microBatches));
}

/** A figure's sum over a step, for one rank of every stage. */
export function totalOf(pipeline: Pipeline, figure: (work: Work) => number): number {
  return sum(worksOf(pipeline).map(([work, times]) => times * figure(work)));
}

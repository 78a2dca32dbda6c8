/** From the work of each pass to the time of a step. All of this is a model. */
import type { Action } from "../parallel/schedule.ts";
import { type PassTime, simulate } from "./simulate.ts";
import type { StageCost } from "./stage.ts";
import type { Collective, Overlap, Work } from "./work.ts";

export interface Timing {
  stepMs: number;
  /** Idle time over busy time in the passes, if each rank had a device: (pp − 1) / (v · m) for equal stages. */
  bubble: number;
  /** The step of the average rank. Communication is what no compute hides. */
  timeMs: { compute: number; communication: number; idle: number };
}

export interface Pipeline {
  stages: readonly StageCost[];
  schedules: readonly (readonly Action[])[];
}

export function sum(values: readonly number[]): number {
  return values.reduce((total, value) => total + value, 0);
}

export function workAt(stages: readonly StageCost[], { pass, chunk }: Action): Work {
  return stages[chunk % stages.length].chunks[Math.floor(chunk / stages.length)][pass];
}

/** With a device for each rank. Traffic that overlaps costs only as much as it outlasts the compute beside it. */
export function timeOnCluster({ stages, schedules }: Pipeline, overlap: readonly Overlap[]): Timing {
  const overlaps = ({ kind }: Collective): boolean => overlap.includes(kind as Overlap);
  const timeOf = ({ computeMs, collectives }: Work, cover = computeMs): PassTime => {
    const msOf = (wanted: (collective: Collective) => boolean): number =>
      sum(collectives.filter(wanted).map(({ ms }) => ms));
    const hidden = msOf((one) => overlaps(one) && one.kind !== "pipeline");
    return {
      busy: computeMs + msOf((one) => !overlaps(one)) + Math.max(0, hidden - cover),
      delay: msOf((one) => overlaps(one) && one.kind === "pipeline"),
    };
  };
  const passes = new Map(
    stages
      .flatMap(({ chunks }) => chunks.flatMap(({ forward, backward }) => [forward, backward]))
      .map((work) => [work, timeOf(work)]),
  );
  const passTime = (action: Action): PassTime => passes.get(workAt(stages, action)) as PassTime;
  // Gradients travel during the last micro-batch's backward pass, and weights during the next step's first forward pass.
  const tails = stages.map(({ chunks, reduction, update }) => {
    const [forward, backward] = (["forward", "backward"] as const).map((pass) =>
      sum(chunks.map((chunk) => chunk[pass].computeMs)),
    );
    return timeOf(reduction, backward).busy + timeOf(update, forward).busy;
  });

  const ends = simulate(schedules, passTime);
  const stepMs = Math.max(...ends.map((end, stage) => end + tails[stage]));
  const busy = sum(schedules.flat().map((action) => passTime(action).busy)) / stages.length;
  const compute = computeMsOf({ stages, schedules }) / stages.length;
  const occupied = busy + sum(tails) / stages.length;
  return {
    stepMs,
    bubble: stages.length > 1 ? Math.max(0, Math.max(...ends) / busy - 1) : 0,
    timeMs: { compute, communication: Math.max(0, occupied - compute), idle: Math.max(0, stepMs - occupied) },
  };
}

/** With all the ranks on one adapter, which does their compute in turn. Their waits add up along the longest chain. */
export function timeOnOneAdapter(pipeline: Pipeline, ranksEachStage: number): Timing {
  const { stages, schedules } = pipeline;
  const waitsOf = ({ collectives }: Work): number => sum(collectives.map(({ ms }) => ms));
  const ends = simulate(schedules, (action) => ({ busy: waitsOf(workAt(stages, action)), delay: 0 }));
  const communication = Math.max(
    ...stages.map(({ reduction, update }, stage) => ends[stage] + waitsOf(reduction) + waitsOf(update)),
  );
  const compute = ranksEachStage * computeMsOf(pipeline);
  const alone = simulate(schedules, (action) => ({ busy: workAt(stages, action).computeMs, delay: 0 }));
  const busy = sum(schedules.flat().map((action) => workAt(stages, action).computeMs)) / stages.length;
  const bubble = stages.length > 1 ? Math.max(0, Math.max(...alone) / busy - 1) : 0;
  return { stepMs: compute + communication, bubble, timeMs: { compute, communication, idle: 0 } };
}

/** Of one rank of every stage. */
function computeMsOf({ stages, schedules }: Pipeline): number {
  const works = [
    ...schedules.flat().map((action) => workAt(stages, action)),
    ...stages.flatMap(({ reduction, update }) => [reduction, update]),
  ];
  return sum(works.map(({ computeMs }) => computeMs));
}

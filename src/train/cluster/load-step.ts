/** Puts the programs of ../step.ts on a device. All buffers and shaders are made here, and a step makes none. */

import type { Workspace } from "../../graph/workspace.ts";
import { scheduleOf, slotsOf } from "../../parallel/schedule.ts";
import { PASSES } from "../../parallel/schedules/action.ts";
import type { Activity } from "../../parallel/transport/recorder.ts";
import { countMicroBatches, type MicroBatch, splitBatch } from "../micro-batches.ts";
import { checkTrains, type RankParts } from "../rank-parts.ts";
import { type LoadedStep, traceStep } from "../step.ts";

/** Every replay goes through `around`, so that the rank can time it when it is recording a timeline. */
export function loadStep(
  parts: RankParts,
  workspace: Workspace,
  around: (activity: Activity, replay: () => Promise<void>) => Promise<void>,
): LoadedStep {
  const { recipe, mesh, chunks } = parts;
  const programs = traceStep(parts);
  checkTrains(parts, programs.passes);
  const schedule = scheduleOf(recipe.parallel, mesh.along("pp").index, countMicroBatches(recipe));
  const passes = chunks.map(({ number: chunk }, index) => {
    // A pipeline runs several forward passes before their backward passes. Each needs a slot for its saved activations.
    const slots = slotsOf(schedule, chunk);
    const replays = workspace.load(programs.passes[index], slots).map((replay, place) => {
      const pass = PASSES[place];
      return [
        pass,
        (io: MicroBatch) => around({ pass, microBatch: io.index, chunk }, () => replay(io, io.index % slots)),
      ];
    });
    return [chunk, Object.fromEntries(replays)];
  });
  const [reduce] = workspace.load([programs.reduce]);
  const [update] = workspace.load([programs.update]);
  return {
    schedule,
    splitBatch: (batch) => splitBatch(batch, recipe, mesh),
    passes: Object.fromEntries(passes),
    reduce: () => around({ pass: "update" }, reduce),
    update: (lr) => around({ pass: "update" }, () => update({ inputs: { lr: Float32Array.of(lr) }, outputs: {} })),
  };
}

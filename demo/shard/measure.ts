/** The worker's side of the Shard view: a sharded run, and its twin on one rank. */
import {
  type RankEvent,
  recipes,
  type StepMetrics,
  type Timeline,
  Trainer,
  type TuningCache,
} from "../../src/index.ts";
import type { RunSpec } from "../experiment/experiments.ts";

/** It fills in as the run goes. */
export interface Measurement {
  ranks?: Trainer["ranks"];
  sharded: StepMetrics[];
  alone: StepMetrics[];
  /** Of one step. */
  events?: RankEvent[];
  replay?: Timeline;
}

export async function compareLayouts(
  spec: RunSpec,
  tuningCache: TuningCache,
  onUpdate: (soFar: Measurement) => void,
): Promise<void> {
  const { recipe } = recipes[spec.recipe];
  // Neither run tunes, since the comparison is of their layouts and not of their kernels.
  const overrides = { ...spec.overrides, "trainer.evalBatches": 1, "trainer.tune": false };
  const sharded = await Trainer.open(recipe, { overrides, tuningCache, quickStart: true });
  const found: Measurement = { ranks: sharded.ranks, sharded: [], alone: [] };
  await onUpdate(found);

  const keeping =
    (list: StepMetrics[]) =>
    async (metrics: StepMetrics): Promise<void> => {
      list.push(metrics);
      await onUpdate(found);
    };
  const onEvents = (events: RankEvent[]): void => {
    found.events = events;
  };
  // The first step compiles kernels, so the second is the one to show.
  await sharded.run({ onStep: keeping(found.sharded), onEvents, eventSteps: 2 });
  if (found.ranks?.length === 1) return sharded.close();
  found.replay = await sharded.replayTimeline();
  await onUpdate(found);
  await sharded.close();

  const unsharded = Object.entries(overrides).filter(([key]) => !/^parallel\.|microBatch/.test(key));
  const twin = await Trainer.open(recipe, { overrides: Object.fromEntries(unsharded), tuningCache, quickStart: true });
  await twin.run({ onStep: keeping(found.alone) });
  await twin.close();
}

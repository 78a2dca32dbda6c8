/** `bench --tune`: finds the fastest rungs on this adapter. Nothing else tunes, so that runs repeat to the bit. */
import { type Ladder, type Pinned, type Tuning, tuningFor } from "../kernels/tuning.ts";
import { readTuning, type TuningCache, writeTuning } from "../train/tuning/cache.ts";
import { takeTurns, timingOf, type Work } from "../train/tuning/timing.ts";
import { measureCeilings } from "./ceilings.ts";
import { Contest, type Entrant, entrantsOf, pinning } from "./contest.ts";
import { attention, LAYOUTS, LOADS, matmul, type Operation, rmsNorm } from "./operations.ts";
import { type Tier, tierOf } from "./plan.ts";
import type { Timing } from "./report.ts";
import { type Rig, withRig } from "./rig.ts";

export interface TuneOptions {
  tuningCache: TuningCache;
  /** Tunes only the loads and one matmul. */
  quick?: boolean;
  onProgress?(text: string): void;
  signal?: AbortSignal;
}

export interface Standing {
  name: string;
  time: Timing;
}

/** A rung this many times slower than the best is not timed again. */
const HOPELESS = 3;
/** What a rival must win by, beyond the spread of both. */
const MARGIN = 1.05;

/** One operation for each situation. A weight's gradient, tn, sums over all the tokens. */
function situationsAt(tier: Tier): Operation[] {
  const scale = { small: 1, medium: 4, large: 8 }[tier];
  const rows = tier === "large" ? 2048 : 1024;
  return [
    ...LAYOUTS.map((layout) => matmul(layout, rows, rows / 2, 128 * scale)),
    ...LAYOUTS.map((layout) =>
      layout === "tn" ? matmul(layout, 256, 256, 512 * scale) : matmul(layout, 512, 256, 128 * scale),
    ),
    ...[32, 64, 128].map((headDim) => attention(scale, tier === "small" ? 256 : 512, 256 / headDim, headDim)),
    ...[128, 1024, 4096].map((width) => rmsNorm((2 ** 18 * scale) / width, width)),
  ];
}

/** A situation in which the default holds its own is not pinned, as the default also looks at the exact shape. */
export function tune(options: TuneOptions): Promise<{ adapter: string; pinned: Pinned }> {
  const { tuningCache, quick, onProgress } = options;
  return withRig(options, async (rig) => {
    const { adapter } = rig.gpu;
    onProgress?.(`Tuning the kernels for ${adapter.name}.`);
    const tier = adapter.class === "software" ? "small" : tierOf(adapter, await measureCeilings(rig));
    const situations = situationsAt(tier);
    const typical = situations[LAYOUTS.length];
    const dropped: Record<Ladder, Set<string>> = {
      loads: new Set(),
      matmul: new Set(),
      "split-k": new Set(),
      attention: new Set(),
      rows: new Set(),
    };

    let tuning = tuningFor(adapter);
    for (const operation of [{ ...typical, choice: LOADS }, ...(quick ? [typical] : situations)]) {
      const { key, ladder, chosenBy } = operation.choice;
      const holder = chosenBy(tuning);
      const entrants = entrantsOf(operation, adapter, tuning).filter(
        ({ name, lossyTolerance }) => name === holder || (!lossyTolerance && !dropped[ladder].has(name)),
      );
      const standings = await race(rig, operation, tuning, entrants, onProgress);
      if (standings.length === 0) throw new Error(`No variant for ${key} passes its check. Run \`shardlab doctor\`.`);
      // Only on a CPU does a loss at one size count at another, and there it saves long compiles.
      const losers = entrants.filter(({ name }) => !standings.some((standing) => standing.name === name));
      if (adapter.class === "software" && ladder !== "rows") for (const { name } of losers) dropped[ladder].add(name);

      const winner = winnerOf(standings, holder);
      if (winner !== holder || ladder === "loads") tuning = pinning(tuning, key, winner);
      onProgress?.(`${key}: ${winner}, ${winner === holder ? "the default" : `in place of ${holder}`}`);
    }
    // A quick tuning leaves alone what it has not raced.
    const earlier = Object.entries(quick ? await readTuning(tuningCache, adapter.name) : {});
    const pinned = { ...Object.fromEntries(earlier.filter(([key]) => key !== typical.choice.key)), ...tuning.pinned };
    await writeTuning(tuningCache, adapter.name, pinned);
    return { adapter: adapter.name, pinned };
  });
}

/** `holder` is the default. It has no standing if it failed its check or was hopeless. */
export function winnerOf(standings: readonly Standing[], holder: string): string {
  const best = standings.reduce((a, b) => (b.time.ms < a.time.ms ? b : a));
  const held = standings.find(({ name }) => name === holder)?.time;
  const isClear = !held || MARGIN * best.time.ms * (1 + best.time.spread) < held.ms * (1 - held.spread);
  return isClear ? best.name : holder;
}

/** The times, over all passes, of the entrants that are right and not hopeless. */
async function race(
  rig: Rig,
  operation: Operation,
  tuning: Tuning,
  entrants: readonly Entrant[],
  onProgress: TuneOptions["onProgress"],
): Promise<Standing[]> {
  const contest = new Contest(rig, operation, tuning);
  try {
    const runners: { name: string; work: Work }[] = [];
    for (const entrant of entrants) {
      const { failure } = await contest.check(entrant);
      if (failure) {
        onProgress?.(`${operation.choice.key}: ${entrant.name} is left out, as it failed its check: ${failure}`);
        continue;
      }
      const { forward, backward } = await contest.load(entrant);
      const both: Work = async (repeats) => (await forward(repeats)) + (await backward(repeats));
      runners.push({ name: entrant.name, work: operation.passes.length > 1 ? both : forward });
    }
    const sample = (field: typeof runners, samples: number): Promise<number[][]> =>
      takeTurns(
        field.map(({ work }) => work),
        { ...rig.effort, samples },
      );
    const heats = (await sample(runners, 2)).map((samples) => Math.min(...samples));
    const finalists = runners.filter((_, index) => heats[index] < HOPELESS * Math.min(...heats));
    const finals = await sample(finalists, rig.effort.samples);
    return finalists.map(({ name }, index) => ({ name, time: timingOf(finals[index]) }));
  } finally {
    contest.dispose();
  }
}

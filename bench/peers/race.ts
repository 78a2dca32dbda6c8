/** Times one task: every form of every contender is warmed up and checked against ours, and then they take turns. */
import { messageOf } from "../../src/errors.ts";
import { type Contender, type Forms, median, type Results, type Runner } from "./contender.ts";
import type { Task } from "./tasks.ts";

export const ROUNDS = 3;
/** Above f32's rounding through a whole backward pass, and far below what a wrong term gives. */
const TOLERANCE = 1e-3;
const MAX_REPETITIONS = 64;
/** A slow contender repeats less than we do once its round is this many times our shortest, and the wait negligible. */
const LONG_ROUND = 10;

export interface Timing {
  contender: string;
  form: string;
  repetitions: number;
  /** For one repetition, in each round. */
  ms: number[];
  medianMs: number;
  /** The largest relative distance of a result from ours. */
  error: number;
}

export interface Absence {
  contender: string;
  reason: string;
}

export interface Race {
  title: string;
  /** Ours is first. */
  timings: Timing[];
  absences: Absence[];
}

type Lane = Omit<Timing, "medianMs"> & { runner: Runner };

/** The first contender is ours. Repetitions are added until a round of ours takes `roundMs`. */
export async function race(task: Task, contenders: ReadonlyMap<string, Contender>, roundMs: number): Promise<Race> {
  const lanes: Lane[] = [];
  const absences: Absence[] = [];
  let expected: Results | undefined;
  try {
    for (const [contender, library] of contenders) {
      const forms = formsOf(library, task);
      if (typeof forms === "string") {
        absences.push({ contender, reason: forms });
        continue;
      }
      for (const [form, open] of Object.entries(forms)) {
        let runner: Runner | undefined;
        let results: Results;
        try {
          runner = await open();
          await runner.time(1);
          results = await runner.results();
        } catch (error) {
          await runner?.close();
          if (!expected) throw error;
          absences.push({ contender, reason: `its form "${form}" failed: ${messageOf(error)}` });
          continue;
        }
        const lane: Lane = { contender, form, runner, repetitions: 1, ms: [], error: 0 };
        lanes.push(lane);
        if (expected) lane.error = checkAgreement(results, expected, `${task.title}: ${contender} (${form})`);
        lane.repetitions = expected
          ? await doubleUntil(runner, LONG_ROUND * roundMs, lanes[0].repetitions)
          : await doubleUntil(runner, roundMs, MAX_REPETITIONS);
        expected ??= results;
      }
    }
    for (let round = 0; round < ROUNDS; round++) {
      for (const { runner, repetitions, ms } of lanes) ms.push((await runner.time(repetitions)) / repetitions);
    }
  } finally {
    for (const { runner } of lanes) await runner.close();
  }
  const timings = lanes.map(({ runner: _, ...lane }) => ({ ...lane, medianMs: median(lane.ms) }));
  return { title: task.title, timings, absences };
}

function formsOf(contender: Contender, task: Task): Forms {
  if (task.suite === "steps") return contender.steps(task);
  if (task.suite === "classifier") return contender.classifier?.(task) ?? "no classifier is written in it here";
  return task.suite === "matmul" ? contender.matmul(task) : contender.attention(task);
}

/** It also runs the count that it returns, since jax-js compiles its wait anew for each. */
async function doubleUntil(runner: Runner, roundMs: number, limit: number): Promise<number> {
  if (limit === 1) return 1;
  let repetitions = 1;
  while ((await runner.time(repetitions)) < roundMs && repetitions < limit) repetitions *= 2;
  return repetitions;
}

/** Gives the largest of the results' ‖theirs − ours‖ / ‖ours‖. */
function checkAgreement(results: Results, expected: Results, who: string): number {
  const errors = Object.entries(results).map(([name, theirs]) => {
    const ours = expected[name];
    const distance = ours.reduce((sum, value, index) => sum + (theirs[index] - value) ** 2, 0);
    const error = distance && Math.sqrt(distance / ours.reduce((sum, value) => sum + value ** 2, 0));
    if (theirs.length === ours.length && error <= TOLERANCE) return error;
    throw new Error(`${who} disagrees with Shardlab: ${name} is off by ${error.toExponential(1)}.`);
  });
  return Math.max(...errors);
}

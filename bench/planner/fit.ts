// Fits the time model's four free figures to the published runs whose role is "fitted". It prints the defaults for
// src/planner/hardware.ts.
//   deno run -A bench/planner/fit.ts
import { describedHardware } from "../../src/planner/hardware.ts";
import { range, sum } from "../../src/util/math.ts";
import { planOf, RUNS, speedsOf } from "./published-runs.ts";

const NAMES = ["matmulShare", "attentionShare", "overlapCost", "groupedMatmulMicroseconds"] as const;
const [ROUNDS, NUDGE, SWEEPS] = [3, 0.05, 2000];

const runs = RUNS.filter(({ role }) => role === "fitted");

/** Each run's error, as the logarithm of predicted over published speed. */
async function errorsAt(values: readonly number[]): Promise<number[]> {
  const figures = Object.fromEntries(NAMES.map((name, index) => [name, values[index]]));
  const speeds = await Promise.all(runs.map(async (run) => speedsOf(run, await planOf(run, figures))));
  return speeds.map(([published, predicted]) => Math.log(predicted / published));
}

// The Gauss-Newton method: each round takes the errors to be linear in the figures' relative changes, and minimises the
// sum of their squares. That small linear problem is solved one figure at a time.
let values = NAMES.map((name) => describedHardware("h100")[name]);
for (const _ of range(ROUNDS)) {
  let errors = await errorsAt(values);
  const slopes: number[][] = [];
  for (const nudged of NAMES.keys()) {
    const lower = await errorsAt(values.map((value, index) => (index === nudged ? value * (1 - NUDGE) : value)));
    slopes.push(errors.map((error, run) => (error - lower[run]) / NUDGE));
  }
  const changes = NAMES.map(() => 0);
  for (const index of range(SWEEPS).map((sweep) => sweep % NAMES.length)) {
    const slope = slopes[index];
    const wanted =
      changes[index] - sum(slope.map((each, run) => each * errors[run])) / sum(slope.map((each) => each ** 2));
    // A share stays between 0 and 1.
    const change = Math.max(
      -0.9,
      Math.min(wanted, NAMES[index].endsWith("Microseconds") ? wanted : 1 / values[index] - 1),
    );
    errors = errors.map((error, run) => error + slope[run] * (change - changes[index]));
    changes[index] = change;
  }
  values = values.map((value, index) => value * (1 + changes[index]));
  console.log(NAMES.map((name, index) => `${name} ${values[index].toPrecision(3)}`).join(", "));
}

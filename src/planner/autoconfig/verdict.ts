/** Says in a line why the first choice is predicted to win, and what limits it. */
import { percent } from "../../util/format.ts";
import { AXES, type Choice, DEGREES, describeChoice } from "./choices.ts";
import type { Candidate, Prediction, Ranking } from "./rank.ts";

const TRAFFIC_NAMES = {
  gradients: "reducing gradients",
  parameters: "gathering weights",
  pipeline: "the pipeline's sends",
  tensor: "tensor parallelism's traffic",
  context: "context parallelism's traffic",
  experts: "sending tokens to experts",
  other: "other traffic",
};
const KERNELS = "kernels";

/** The parts of the average rank's step. Smaller matmuls, more launches and an unsharded optimizer all add to the last. */
function partsOf({ timeMs, traffic, recomputeMs }: Prediction): Map<string, number> {
  return new Map([
    ...traffic.map(({ kind, exposedMs }) => [TRAFFIC_NAMES[kind], exposedMs] as const),
    ["idle time", timeMs.idle],
    ["recomputation", recomputeMs],
    [KERNELS, timeMs.compute - recomputeMs],
  ]);
}

function largest(parts: Iterable<readonly [string, number]>): readonly [string, number] {
  return [...parts].reduce((a, b) => (b[1] > a[1] ? b : a));
}

function differences(choice: Choice, from: Choice): string {
  return describeChoice(
    choice,
    AXES.filter((axis) => choice[axis] !== from[axis]),
  );
}

export function verdictOn({ choice, predicted }: Candidate, { candidates, dropped }: Ranking): string {
  const own = partsOf(predicted);
  // The runner-up is often the same mesh with a trifle changed, which would explain nothing.
  const rival = candidates.find((other) => DEGREES.some((degree) => other.choice[degree] !== choice[degree]));
  const sentences: string[] = [];
  if (rival) {
    const [loss] = largest(
      [...partsOf(rival.predicted)].map(([name, ms]) => [name, ms - (own.get(name) ?? 0)] as const),
    );
    const slower = percent(rival.predicted.stepMs / predicted.stepMs - 1);
    sentences.push(`The next mesh (${differences(rival.choice, choice)}) takes ${slower} longer, mostly for ${loss}.`);
  }
  const [limit, ms] = largest([...own].filter(([name]) => name !== KERNELS));
  const kernels = `The winner's kernels take ${percent(Number(own.get(KERNELS)) / predicted.stepMs)} of its step`;
  sentences.push(
    ms > 0
      ? `${kernels}, and the largest other cost is ${limit}, at ${percent(ms / predicted.stepMs)} of the step.`
      : `${kernels}.`,
  );

  const fastest = Math.min(...dropped.map(({ stepMs = Number.POSITIVE_INFINITY }) => stepMs));
  if (fastest < 0.99 * predicted.stepMs) {
    sentences.push(
      `Memory limits it too: a layout that does not fit would save ${percent(1 - fastest / predicted.stepMs)}.`,
    );
  }
  return sentences.join(" ");
}

import type { ComponentChildren, VNode } from "preact";
import type { StepMetrics } from "../../src/index.ts";
import type { Run } from "../run/run.ts";
import { formatCount, UNKNOWN } from "./format.ts";

const SPEED_WINDOW = 15;

export function Figures({ run }: { run: Run }): VNode {
  const setup = run.setup.value;
  const history = run.history.value;
  const step = history.at(-1)?.step ?? 0;
  return (
    <>
      <progress aria-label="Steps done" value={step} max={setup?.steps} />
      <dl class="figures">
        <Figure label="Step">{setup ? `${formatCount(step)} of ${formatCount(setup.steps)}` : UNKNOWN}</Figure>
        <Figure label="Tokens a second">{formatCount(recentSpeed(history))}</Figure>
        <Figure label="Parameters">{formatCount(setup?.parameters)}</Figure>
        <Figure label="Adapter">{setup?.adapter.name ?? UNKNOWN}</Figure>
      </dl>
      {setup && setup.workers > 1 && (
        <p class="note sharding">
          Each of {setup.workers} workers holds a shard of this run, and the busiest sends{" "}
          {formatCount(history.at(-1)?.bytesSent)} bytes a step. They share one adapter, so the loss is the same as with
          one worker but comes no sooner.
        </p>
      )}
      {setup?.adapter.class === "software" && (
        <p class="note">
          This is a software adapter: the CPU is standing in for a GPU, so training is far slower. If you have a GPU,
          turn on the browser's graphics acceleration.
        </p>
      )}
    </>
  );
}

function Figure({ label, children }: { label: string; children: ComponentChildren }): VNode {
  return (
    <div>
      <dt>{label}</dt>
      <dd>{children}</dd>
    </div>
  );
}

/** A median holds still enough to read, and soon forgets the first step, which also compiles kernels. */
function recentSpeed(history: readonly StepMetrics[]): number | undefined {
  const speeds = history.slice(-SPEED_WINDOW).map((metrics) => metrics.tokensPerSecond);
  return speeds.sort((a, b) => a - b).at(Math.floor(speeds.length / 2));
}

import type { VNode } from "preact";
import { useEffect, useRef } from "preact/hooks";
import type { Run } from "../run/run.ts";
import { formatLoss } from "./format.ts";
import { mountLossChart } from "./loss-chart.ts";

export function LossPanel({ run }: { run: Run }): VNode {
  const chart = useRef<HTMLDivElement>(null);
  useEffect(() => (chart.current ? mountLossChart(chart.current, run.history) : undefined), [run]);
  const history = run.history.value;
  const [first, last] = [history.at(0), history.at(-1)];
  const validated = history.findLast((metrics) => metrics.valLoss !== undefined);
  const summary = last
    ? `The loss went from ${formatLoss(first?.loss)} to ${formatLoss(last.loss)} by step ${last.step}.`
    : "The loss curve is still empty.";
  return (
    <section class="panel">
      <div class="heading">
        <h2>Loss</h2>
        <ul class="legend">
          <li class="training">
            Training <b>{formatLoss(last?.loss)}</b>
          </li>
          <li class="validation">
            Validation <b>{formatLoss(validated?.valLoss)}</b>
          </li>
        </ul>
      </div>
      <div ref={chart} class="chart" role="img" aria-label={summary} />
      <p class="note">
        Surprise at the next byte, in nats. A blind guess scores 5.55. Validation uses text that the model never trains
        on.
      </p>
    </section>
  );
}

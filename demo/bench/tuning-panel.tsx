import type { VNode } from "preact";
import type { Tuned } from "./worker.ts";

export function TuningPanel({ adapter, pinned }: Tuned): VNode {
  const choices = Object.entries(pinned);
  return (
    <section class="panel tuning">
      <h2>Tuned for {adapter}</h2>
      <p class="note">
        {choices.length > 0
          ? "Both pages now use these variants in this browser."
          : "No variant beat the defaults, so they stay."}
      </p>
      <dl class="choices">
        {choices.map(([kernel, variant]) => (
          <div key={kernel}>
            <dt>{kernel}</dt>
            <dd>{variant}</dd>
          </div>
        ))}
      </dl>
    </section>
  );
}

import type { VNode } from "preact";
import type { Tuned } from "./worker.ts";

export function TuningPanel({ adapter, pinned }: Tuned): VNode {
  return (
    <section class="panel">
      <h2>Tuned for {adapter}</h2>
      <p class="note">Both pages now use these variants in this browser, and the defaults for all else.</p>
      <dl class="choices">
        {Object.entries(pinned).map(([kernel, variant]) => (
          <div key={kernel}>
            <dt>{kernel}</dt>
            <dd>{variant}</dd>
          </div>
        ))}
      </dl>
    </section>
  );
}

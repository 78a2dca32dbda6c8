import type { VNode } from "preact";
import type { Plan } from "../../src/index.ts";
import { bytes } from "../components/format.ts";
import { Legend, Panel } from "../components/panel.tsx";
import { Basis } from "./basis.tsx";

type Stage = Plan["stages"][number];

/** Each kind's colour in theme.css, and its name. */
const KINDS = {
  weights: ["weights", "Weights"],
  gradients: ["gradients", "Gradients"],
  optimizer: ["optimizer", "Optimizer"],
  constants: ["other", "Constants"],
  saved: ["activations", "Saved activations"],
  scratch: ["scratch", "Scratch"],
} as const;

function partsOf({ memory }: Stage): { colour: string; label: string; size: number }[] {
  return Object.entries(KINDS).map(([kind, [colour, name]]) => {
    const size = memory[kind as keyof typeof KINDS];
    return { colour, size, label: `${name} ${bytes(size)}` };
  });
}

export function Memory({ plan, stage, tools }: { plan: Plan; stage: Stage; tools?: VNode }): VNode {
  const { memoryGb, local } = plan.hardware;
  const capacity = (memoryGb * 2 ** 30) / (local ? plan.workers : 1);
  // A scaled recipe would be a sliver of a real device, so then the bars take the width.
  const showsCapacity = plan.peakBytes > capacity / 20;
  const scale = showsCapacity ? Math.max(capacity, plan.peakBytes) : plan.peakBytes;
  const holds = `${local ? "A rank's share of this adapter is" : "A device holds"} ${bytes(capacity)}`;
  return (
    <Panel
      title="Memory on each rank"
      tools={
        <div class="row">
          {tools}
          <Basis isExact />
        </div>
      }
      note={`A bar for each pipeline stage, and stage ${stage.stage}'s figures in the key. ${holds}, ${showsCapacity ? "which the line marks" : "far beyond this scale"}.`}
    >
      {!plan.fits && <p class="outcome failed">{plan.misfit}</p>}
      <ol class="bars stages">
        {plan.stages.map((each) => (
          <li key={each.stage}>
            <span>{each.stage}</span>
            <span class="bar">
              {partsOf(each).map(({ colour, label, size }) => (
                <i
                  key={colour}
                  title={label}
                  style={{ width: `${(100 * size) / scale}%`, background: `var(--${colour})` }}
                />
              ))}
              {showsCapacity && <i class="cursor" style={{ left: `${(100 * capacity) / scale}%` }} />}
            </span>
            <span>{bytes(each.memory.total)}</span>
          </li>
        ))}
      </ol>
      <Legend entries={Object.fromEntries(partsOf(stage).map(({ colour, label }) => [colour, label]))} />
      {!local && bytes(plan.expectedBytes) !== bytes(plan.peakBytes) && (
        <p>
          The bars are the worst case, which Shardlab allocates. An engine that allocates as it goes is expected to need{" "}
          {bytes(plan.expectedBytes)}, and that decides whether the run fits.
        </p>
      )}
    </Panel>
  );
}

import { useSignal } from "@preact/signals";
import type { VNode } from "preact";
import type { Plan } from "../../src/index.ts";
import { bytes, count, percent, sum } from "../components/format.ts";
import { Picker } from "../components/inputs.tsx";
import { Legend, Panel, Pending, Table } from "../components/panel.tsx";
import { Basis } from "./basis.tsx";
import { Memory } from "./memory.tsx";
import { compact, duration, flops } from "./units.ts";

export function Figures({ plan }: { plan: Plan }): VNode {
  const picked = useSignal(0);
  const stage = plan.stages[picked.value] ?? plan.stages[0];
  const picker =
    plan.stages.length > 1 ? <Picker label="Stage" count={plan.stages.length} picked={picked} /> : undefined;
  return (
    <>
      <div class="pair">
        <Memory plan={plan} stage={stage} tools={picker} />
        <Time plan={plan} />
      </div>
      <div class="pair">
        <Traffic plan={plan} stage={stage} />
        <Assumptions plan={plan} />
      </div>
    </>
  );
}

function Time({ plan }: { plan: Plan }): VNode {
  const { compute, communication, idle } = plan.timeMs;
  const total = sum([compute, communication, idle]);
  const hidden = sum(plan.traffic.map(({ hiddenMs }) => hiddenMs));
  const parts = [
    { colour: "forward", name: "Compute", ms: compute },
    { colour: "transfer", name: "Communication", ms: communication },
    { colour: "bubble", name: "Idle", ms: idle },
  ];
  return (
    <Panel
      title="Where a step's time goes"
      tools={<Basis />}
      note="Communication counts only where compute does not hide it. Utilisation is the model's FLOPs over the devices' peak."
    >
      <div class="bar">
        {parts.map(({ colour, ms }) => (
          <i key={colour} style={{ width: `${(100 * ms) / total}%`, background: `var(--${colour})` }} />
        ))}
      </div>
      <Legend entries={Object.fromEntries(parts.map(({ colour, name }) => [colour, name]))} />
      <Table
        label="Time by activity"
        headings={["Activity", "Time", "Share"]}
        rows={parts.map(({ name, ms }) => [name, duration(ms), percent(ms / total)])}
      />
      <p>
        {compact(plan.tokensPerSecond)} tokens a second.
        {plan.stepMsRange && ` A step is likely to take ${plan.stepMsRange.map(duration).join(" to ")}.`}
        {hidden > 0 && ` Another ${duration(hidden)} of traffic hides behind the compute.`}
      </p>
    </Panel>
  );
}

function Traffic({ plan, stage }: { plan: Plan; stage: Plan["stages"][number] }): VNode {
  const rows = stage.collectives.toSorted((a, b) => b.bytes - a.bytes);
  return (
    <Panel
      title={`What stage ${stage.stage} sends`}
      tools={<Basis isExact />}
      note={
        rows.length > 0 &&
        `${bytes(stage.bytesSent)} from each of its ranks, in a step.${plan.recipe.parallel.ep > 1 ? " The experts' share depends on the routing, and is an estimate." : ""}`
      }
    >
      {rows.length > 0 ? (
        <Table
          label="Bytes by collective"
          headings={["Collective", "For", "Calls", "Bytes"]}
          rows={rows.map((row) => [row.name, row.kind, count(row.count), bytes(row.bytes)])}
        />
      ) : (
        <Pending>Nothing: it has no peers.</Pending>
      )}
    </Panel>
  );
}

function Assumptions({ plan }: { plan: Plan }): VNode {
  return (
    <Panel title="What the figures rest on">
      <p class="grounds">
        <Basis isExact /> Counted from a trace of the real program: {count(plan.parameters)} parameters, of which{" "}
        {plan.trainableParameters === plan.parameters ? "all" : count(plan.trainableParameters)} are trained,{" "}
        {flops(plan.flopsPerStep)} a step, the memory and the bytes. The list below gives any exceptions.
      </p>
      <p class="grounds">
        <Basis /> Every time comes from a simulation of the schedule, on these assumptions:
      </p>
      <ul class="assumptions note">
        {plan.assumptions.map((assumption) => (
          <li key={assumption}>{assumption}</li>
        ))}
      </ul>
    </Panel>
  );
}

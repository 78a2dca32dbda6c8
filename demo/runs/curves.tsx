/** The curves of the run on show, over those of any kept runs that the visitor compares it with. */
import { signal } from "@preact/signals";
import type { VNode } from "preact";
import type { StepMetrics } from "../../src/index.ts";
import { Button } from "../components/button.tsx";
import { Chart, type Series } from "../components/chart.tsx";
import { count, fixed } from "../components/format.ts";
import { Panel } from "../components/panel.tsx";
import { initialSettings } from "../experiment/address.ts";
import { CONTROLS } from "../experiment/experiments.ts";
import type { Session } from "./session.ts";
import { type KeptRun, startOf } from "./shelf.ts";

/** The folders of the runs that are ticked. */
const compared = signal<readonly string[]>([]);

const DASHES = [[], [6, 3], [2, 3], [10, 3, 2, 3]];

type Metric = "loss" | "valLoss" | "gradNorm" | "tokensPerSecond";

function othersOf({ kept, record }: Session): KeptRun[] {
  return kept.value.filter(({ folder }) => folder !== record.value?.folder);
}

export function nameOf(run: KeptRun): string {
  return startOf(run).toLocaleTimeString([], { hour: "2-digit", minute: "2-digit", second: "2-digit", hour12: false });
}

function seriesOf(session: Session, metric: Metric, label: string): Series[] {
  const valuesIn = (history: readonly StepMetrics[]): Series["values"] => history.map((metrics) => metrics[metric]);
  const others = othersOf(session).filter(({ folder }) => compared.value.includes(folder));
  return [
    ...others.map((run, index) => ({
      label: nameOf(run),
      values: valuesIn(run.history),
      colour: "other",
      dash: DASHES[index % DASHES.length],
    })),
    { label, values: valuesIn(session.history.value), colour: "run" },
  ];
}

interface LossProps {
  session: Session;
  note: string;
  /** The validation loss before the first step, which is drawn as a level. */
  lossBefore?: number;
}

export function LossCurve({ session, note, lossBefore }: LossProps): VNode {
  const level = {
    label: "Validation before",
    values: session.history.value.map(() => lossBefore),
    colour: "muted",
    dash: [2, 4],
  };
  const validation = {
    label: "Validation",
    values: session.history.value.map(({ valLoss }) => valLoss),
    colour: "ink",
    isDotted: true,
  };
  return (
    <Panel title="Loss" note={note}>
      <Chart
        name="Loss"
        series={[...(lossBefore === undefined ? [] : [level]), ...seriesOf(session, "loss", "Training"), validation]}
        format={(loss) => fixed(loss, loss < 1 ? 3 : 2)}
      />
    </Panel>
  );
}

export function SmallCurves({ session }: { session: Session }): VNode {
  return (
    <div class="pair">
      <Panel title="Gradient norm" note="Before clipping, which cuts it to 1.">
        <Chart
          name="Gradient norm"
          series={seriesOf(session, "gradNorm", "Now")}
          format={(norm) => fixed(norm, 2)}
          isSmall
        />
      </Panel>
      <Panel title="Speed" note="Tokens a second, not counting samples, validation or saving.">
        <Chart name="Speed" series={seriesOf(session, "tokensPerSecond", "Now")} format={count} isSmall />
      </Panel>
    </div>
  );
}

export function KeptRuns({ session }: { session: Session }): VNode {
  const runs = othersOf(session);
  const toggle = (folder: string): void => {
    const rest = compared.value.filter((other) => other !== folder);
    compared.value = rest.length < compared.value.length ? rest : [...rest, folder];
  };
  return (
    <Panel
      title="Earlier runs"
      note="Reset, or a change of settings, sets a run aside. This browser keeps it until you delete it. Tick one to compare its curves."
    >
      <ul class="kept">
        {runs.map((run) => (
          <li key={run.folder}>
            <label>
              <input
                type="checkbox"
                checked={compared.value.includes(run.folder)}
                onChange={() => toggle(run.folder)}
              />
              <span>
                <b>{nameOf(run)}</b> {describe(session, run)}
              </span>
            </label>
            <span class="note">
              loss {fixed(run.history.at(-1)?.loss, 3)} at step {count(run.history.length)}
            </span>
            <Button kind="quiet" onPress={() => session.reopen(run)}>
              Open
            </Button>
            <Button
              kind="quiet"
              onPress={() => confirm(`Delete the run of ${nameOf(run)}, with its model?`) && session.forget(run)}
            >
              Delete
            </Button>
          </li>
        ))}
      </ul>
    </Panel>
  );
}

/** Its model, and whatever else is not as the view starts. */
function describe({ view }: Session, { settings, textName }: KeptRun): string {
  const initial = initialSettings(view);
  // A run that is older than a control has no setting for it.
  const changes = CONTROLS[view]
    .filter(({ key, isLive }) => key !== "recipe" && !isLive && key in settings && settings[key] !== initial[key])
    .map(({ key, label, shown }) => `${label.toLowerCase()} ${shown?.(settings[key]) ?? settings[key]}`);
  return [settings.recipe, textName, ...changes].filter(Boolean).join(", ");
}

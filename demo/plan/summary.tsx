/** The headline figures. They keep their places when there is no plan, so that a slider never moves under the pointer. */
import type { VNode } from "preact";
import { bytes, count, percent, UNKNOWN } from "../components/format.ts";
import { Panel } from "../components/panel.tsx";
import { settingsOf } from "../experiment/address.ts";
import { Basis } from "./basis.tsx";
import { awaitsConsent, isCurrent, isMeasured, outcome } from "./state.ts";
import { compact, days, duration } from "./units.ts";

/** No numbers here: a screen reader announces every change to it. */
function statusOf(): string {
  const { plan, problem } = outcome.value ?? {};
  if (awaitsConsent.value) return "Not measured.";
  if (!isCurrent.value)
    return settingsOf("plan").hardware === "adapter" && !isMeasured.value ? "Measuring…" : "Planning…";
  if (problem) return "No plan.";
  return plan?.fits ? "It fits." : "It does not fit.";
}

export function Summary(): VNode {
  const plan = outcome.value?.plan;
  const exact = {
    Parameters: compact(plan?.parameters),
    Ranks: count(plan?.workers),
    ...(plan?.hardware.local
      ? { "Peak memory": bytes(plan.peakBytes) }
      : { "Expected memory": plan ? bytes(plan.expectedBytes) : UNKNOWN }),
  };
  const modelled = {
    Step: duration(plan?.stepMs),
    Bubble: percent(plan?.bubble),
    Utilisation: percent(plan?.utilisation),
    Days: days(plan?.days),
  };
  const isBad = isCurrent.value && !plan?.fits;
  return (
    <Panel
      title="Estimates"
      tools={
        <p role="status" class={isBad ? "outcome failed" : "outcome"}>
          {statusOf()}
        </p>
      }
    >
      <dl class="estimates">
        {Object.entries({ ...exact, ...modelled }).map(([name, value]) => (
          <div key={name}>
            <dt>{name}</dt>
            <dd>
              <b>{value}</b> <Basis isExact={name in exact} />
            </dd>
          </div>
        ))}
      </dl>
    </Panel>
  );
}

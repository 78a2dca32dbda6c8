import type { VNode } from "preact";
import { useEffect } from "preact/hooks";
import { Button } from "../components/button.tsx";
import { Notice } from "../components/notice.tsx";
import { Panel } from "../components/panel.tsx";
import { Workbench } from "../components/settings.tsx";
import { settingsOf } from "../experiment/address.ts";
import { webGpu } from "../shell/webgpu.ts";
import { Layout, Setting } from "./controls.tsx";
import { Figures } from "./figures.tsx";
import { planCommandOf } from "./request.ts";
import { awaitsConsent, followSettings, mayMeasure, outcome } from "./state.ts";
import { Summary } from "./summary.tsx";

export function PlanView(): VNode {
  useEffect(followSettings, []);
  const { plan, problem } = outcome.value ?? {};
  return (
    <Workbench
      view="plan"
      command={problem ? undefined : planCommandOf(settingsOf("plan"))}
      top={<Summary />}
      aside={<Setting />}
    >
      <Layout />
      <Notice problem={problem} />
      {awaitsConsent.value && <Consent />}
      {plan && <Figures plan={plan} />}
    </Workbench>
  );
}

function Consent(): VNode {
  const measure = (): void => {
    mayMeasure.value = true;
  };
  return (
    <Panel title="This adapter" note="It runs a few kernels, once, and pauses any run.">
      <div class="row">
        <Button kind="primary" isEnabled={!webGpu.obstacle} onPress={measure}>
          Measure it
        </Button>
      </div>
    </Panel>
  );
}

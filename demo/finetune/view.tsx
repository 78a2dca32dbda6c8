import type { VNode } from "preact";
import { fixed } from "../components/format.ts";
import { Workbench } from "../components/settings.tsx";
import { checkOf } from "../data/check.ts";
import { BASE_MODEL, commandOf, wordsOf } from "../experiment/experiments.ts";
import { LossCurve } from "../runs/curves.tsx";
import { KeptRuns } from "../runs/kept-runs.tsx";
import { Session } from "../runs/session.ts";
import { Transport } from "../runs/transport.tsx";
import { webGpu } from "../shell/webgpu.ts";
import { Answers } from "./answers.tsx";
import { outsideName } from "./base-names.ts";
import { BasePanel } from "./base-panel.tsx";
import { Bases } from "./bases.ts";
import { Comparer } from "./comparer.ts";
import { Conversation } from "./conversation.tsx";
import { DataPanel } from "./data-panel.tsx";
import { Talker } from "./talker.ts";

/** This module is fetched at the first visit. Its state stays, so that a run goes on behind the other views. */
const session = new Session("finetune");
const bases = new Bases(session);
const comparer = new Comparer(session);
const talker = new Talker(session);
session.onGiveWay = () => {
  comparer.stop();
  talker.stop();
};
session.baseOf = () => bases.access;

export function Finetune(): VNode {
  const lacking = [!bases.current.value && "a model", !session.text.value && "examples"].filter(Boolean);
  const missing = lacking.length > 0 ? `Needs ${lacking.join(" and ")}.` : checkOf(session).obstacle;
  const isReady = !missing && !webGpu.obstacle;
  const { recipe, overrides } = session.spec;
  const from = { [BASE_MODEL.key]: outsideName(bases.current.value?.key ?? bases.setting.value) };
  const top = (
    <>
      <div class="pair">
        <BasePanel bases={bases} />
        <DataPanel bases={bases} session={session} />
      </div>
      <Transport session={session} missing={missing} isLora />
    </>
  );
  return (
    <Workbench
      view="finetune"
      command={session.text.value && commandOf("train", ...wordsOf({ recipe, overrides: { ...overrides, ...from } }))}
      top={top}
      aside={
        !webGpu.isFast && (
          <p class="note">Without a real GPU, a step of a real model takes minutes. A run from Train is quick.</p>
        )
      }
    >
      <LossCurve session={session} note={lossNote()} lossBefore={comparer.lossBefore.value} />
      <Answers session={session} comparer={comparer} isReady={isReady} />
      <Conversation talker={talker} isReady={isReady} isLoaded={session.setup.value !== undefined} />
      <KeptRuns session={session} />
    </Workbench>
  );
}

function lossNote(): string {
  const losses = session.history.value.flatMap(({ valLoss }) => valLoss ?? []);
  const [lowest, last] = [Math.min(...losses), losses.at(-1) ?? 0];
  const warning = ` It has risen from ${fixed(lowest, 2)}, so the adapter may be learning its examples by heart.`;
  return `Surprise at each token that is trained on, in nats. Validation uses the held-out examples.${last > 1.1 * lowest ? warning : ""}`;
}

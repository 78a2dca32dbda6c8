import type { VNode } from "preact";
import { Workbench } from "../components/settings.tsx";
import { checkOf } from "../data/check.ts";
import { settingsOf } from "../experiment/address.ts";
import { commandOf, isDecoder, wordsOf } from "../experiment/experiments.ts";
import { LossCurve, SmallCurves } from "../runs/curves.tsx";
import { KeptRuns } from "../runs/kept-runs.tsx";
import { Session } from "../runs/session.ts";
import { Transport } from "../runs/transport.tsx";
import { Attention } from "./attention.tsx";
import { Experts } from "./experts.tsx";
import { OwnText } from "./own-text.tsx";
import { Samples } from "./samples.tsx";
import { taskOf } from "./tasks.ts";
import { TextWatcher } from "./watcher.ts";

/** Made at the first visit, and kept, so that a run goes on behind the other views. */
let state: { session: Session; watcher: TextWatcher } | undefined;

export function Train(): VNode {
  if (!state) {
    const session = new Session("train");
    state = { session, watcher: new TextWatcher(session) };
  }
  const { session, watcher } = state;
  const task = taskOf(session.spec.recipe);
  return (
    <Workbench
      view="train"
      command={commandOf("train", ...wordsOf(session.spec))}
      top={<Transport session={session} missing={checkOf(session).obstacle} />}
      aside={<OwnText session={session} sees={task.sees} />}
    >
      <div class="pair uneven">
        <LossCurve
          session={session}
          note={`Surprise at ${task.predicts}, in nats. A blind guess scores ${task.blindLoss}. Validation uses data that the model never trains on.`}
        />
        <Samples session={session} watcher={watcher} />
      </div>
      {session.spec.recipe === "mini-mixtral" && <Experts session={session} watcher={watcher} />}
      {isDecoder(settingsOf("train")) ? (
        <div class="pair tall">
          <Attention session={session} watcher={watcher} />
          <SmallCurves session={session} />
        </div>
      ) : (
        <SmallCurves session={session} />
      )}
      <KeptRuns session={session} />
    </Workbench>
  );
}

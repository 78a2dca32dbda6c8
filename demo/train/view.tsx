import type { VNode } from "preact";
import { Workbench } from "../components/settings.tsx";
import { commandOf, wordsOf } from "../experiment/experiments.ts";
import { KeptRuns, LossCurve, SmallCurves } from "../runs/curves.tsx";
import { Session } from "../runs/session.ts";
import { Transport } from "../runs/transport.tsx";
import { Attention } from "./attention.tsx";
import { Experts } from "./experts.tsx";
import { OwnText } from "./own-text.tsx";
import { Samples } from "./samples.tsx";
import { TextWatcher } from "./watcher.ts";

/** Made at the first visit, and kept, so that a run goes on behind the other views. */
let state: { session: Session; watcher: TextWatcher } | undefined;

export function Train(): VNode {
  if (!state) {
    const session = new Session("train");
    state = { session, watcher: new TextWatcher(session) };
  }
  const { session, watcher } = state;
  return (
    <Workbench
      view="train"
      command={commandOf("train", ...wordsOf(session.spec))}
      top={<Transport session={session} />}
      aside={<OwnText session={session} />}
    >
      <div class="pair uneven">
        <LossCurve
          session={session}
          note="Surprise at the next byte, in nats. A blind guess scores 5.55. Validation uses text that the model never trains on."
        />
        <Samples session={session} watcher={watcher} />
      </div>
      {session.spec.recipe === "mini-mixtral" && <Experts session={session} watcher={watcher} />}
      <div class="pair tall">
        <Attention session={session} watcher={watcher} />
        <SmallCurves session={session} />
      </div>
      <KeptRuns session={session} />
    </Workbench>
  );
}

import type { VNode } from "preact";
import { count, printable } from "../components/format.ts";
import { Panel, Pending } from "../components/panel.tsx";
import { Field } from "../components/settings.tsx";
import type { Session } from "../runs/session.ts";
import type { Sample, TextWatcher } from "./watcher.ts";

export interface Watched {
  session: Session;
  watcher: TextWatcher;
}

export function Samples({ session, watcher }: Watched): VNode {
  const samples = watcher.samples.value;
  const canWrite = session.history.value.length > 0 && !watcher.isWriting.value;
  const write = (event: Event): void => {
    event.preventDefault();
    if (canWrite) watcher.refresh();
  };
  const [newest, ...earlier] = landmarks(samples);
  return (
    <Panel title="Samples" tools={<p class="note">{watcher.isWriting.value ? "Writing…" : ""}</p>}>
      <form class="row ask" onSubmit={write}>
        <Field view="train" name="prompt" />
        <button type="submit" aria-disabled={!canWrite}>
          Write
        </button>
      </form>
      {newest ? (
        <ol class="samples">
          {[newest, ...earlier].map(({ step, prompt, text }, index) => (
            <li key={index}>
              <span class="note">Step {count(step)}</span>
              <samp>
                <b>{printable(prompt)}</b>
                {printable(index === 0 ? text : text.replaceAll("\n", " "))}
              </samp>
            </li>
          ))}
        </ol>
      ) : (
        <Pending>
          {session.phase.value === "idle" || session.isRunning.value
            ? "The model will continue your prompt. Expect noise, then letters, then words."
            : "Press Write to hear from this model."}
        </Pending>
      )}
    </Panel>
  );
}

/** The newest, one from a quarter of the way, and the first: most of the change comes early. */
function landmarks(samples: readonly Sample[]): Sample[] {
  const last = samples.length - 1;
  return last < 0 ? [] : [...new Set([last, Math.ceil(last / 4), 0])].map((index) => samples[index]);
}

import type { VNode } from "preact";
import { useEffect, useMemo } from "preact/hooks";
import { count, printable } from "../components/format.ts";
import { Notice } from "../components/notice.tsx";
import { Panel, Pending } from "../components/panel.tsx";
import { Field } from "../components/settings.tsx";
import { settingsOf } from "../experiment/address.ts";
import { isDecoder } from "../experiment/experiments.ts";
import type { Session } from "../runs/session.ts";
import { taskOf } from "./tasks.ts";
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
  const settings = settingsOf("train");
  const { expectation, example } = taskOf(settings.recipe);
  return (
    <Panel title="Samples" tools={<p class="note">{watcher.isWriting.value ? "Writing…" : ""}</p>}>
      <form class="row ask" onSubmit={write}>
        <Field view="train" name={isDecoder(settings) ? "prompt" : "question"} placeholder={example} />
        <button type="submit" aria-disabled={!canWrite}>
          Write
        </button>
      </form>
      <Notice problem={watcher.writer.problem.value} />
      {newest ? (
        <ol class="samples">
          {[newest, ...earlier].map(({ step, prompt, text, isAnswer, images }, index) => (
            <li key={index}>
              <span class="note">Step {count(step)}</span>
              <samp>
                {images?.map((file, at) => (
                  <Thumbnail key={at} file={file} />
                ))}
                <b>{printable(prompt)}</b>
                {isAnswer && (index > 0 && images ? " → " : "\n")}
                {printable(index === 0 ? text : text.replaceAll("\n", " "))}
              </samp>
            </li>
          ))}
        </ol>
      ) : (
        <Pending>
          {session.phase.value === "idle" || session.isRunning.value
            ? expectation
            : "Press Write to hear from this model."}
        </Pending>
      )}
    </Panel>
  );
}

function Thumbnail({ file }: { file: Uint8Array }): VNode {
  const url = useMemo(() => URL.createObjectURL(new Blob([file.slice()])), [file]);
  useEffect(() => () => URL.revokeObjectURL(url), [url]);
  return <img src={url} alt="What the model was shown" />;
}

/** The newest, one from a quarter of the way, and the first: most of the change comes early. */
function landmarks(samples: readonly Sample[]): Sample[] {
  const last = samples.length - 1;
  return last < 0 ? [] : [...new Set([last, Math.ceil(last / 4), 0])].map((index) => samples[index]);
}

import type { VNode } from "preact";
import { Button } from "../components/button.tsx";
import { count, printable } from "../components/format.ts";
import { Notice } from "../components/notice.tsx";
import { Panel, Pending } from "../components/panel.tsx";
import { Field } from "../components/settings.tsx";
import { settingsOf } from "../experiment/address.ts";
import type { Session } from "../runs/session.ts";
import { type Answer, type Comparer, keyOf } from "./comparer.ts";

interface Props {
  session: Session;
  comparer: Comparer;
  isReady: boolean;
}

export function Answers({ session, comparer, isReady }: Props): VNode {
  const { prompt } = settingsOf("finetune");
  const [exchanges, isAnswering] = [comparer.exchanges.value, comparer.isAnswering.value];
  const canAsk = isReady && !isAnswering && prompt.trim() !== "";
  const ask = (event: Event): void => {
    event.preventDefault();
    if (canAsk) comparer.ask(prompt);
  };
  const activity = session.setup.value ? "Answering…" : "Putting the model on the GPU…";
  const unanswered = session.history.value.length > 0 ? "Not asked yet." : "Train first.";
  return (
    <Panel
      title="Answers"
      tools={
        <p class="note" aria-live="polite">
          {isAnswering ? activity : ""}
        </p>
      }
      note={`Both sides take the likeliest token, up to ${comparer.tokens} times, so any difference is the adapter's.`}
    >
      <form class="row ask" onSubmit={ask}>
        <div class="whole">
          <Field view="finetune" name="system" placeholder="None, or the chat template's own" />
        </div>
        <Field view="finetune" name="prompt" placeholder="What do owls eat?" />
        <button type="submit" aria-disabled={!canAsk}>
          Ask
        </button>
        <Button isEnabled={isReady} onPress={() => (isAnswering ? comparer.stop() : comparer.compareAll())}>
          {isAnswering ? "Stop" : "Ask the held-out prompts"}
        </Button>
      </form>
      <Notice problem={comparer.problem.value} />
      {exchanges.length === 0 && (
        <Pending>
          When training ends, the model answers prompts that it never saw, with and without its adapter.
        </Pending>
      )}
      <ol class="answers">
        {exchanges.map(({ before, after, ...question }) => (
          <li key={keyOf(question)}>
            <h3>
              {printable(question.prompt)} <small>{question.isHeldOut ? "held out" : "yours"}</small>
            </h3>
            {question.system && <p class="note">System message: {printable(question.system)}</p>}
            <div class="pair">
              <Side label="Before" answer={before} otherwise="Not asked yet." />
              <Side
                label={after?.step ? `After step ${count(after.step)}` : "After"}
                answer={after}
                otherwise={unanswered}
              />
            </div>
          </li>
        ))}
      </ol>
    </Panel>
  );
}

function Side({ label, answer, otherwise }: { label: string; answer?: Answer; otherwise: string }): VNode {
  const isSilent = answer?.text === "" && answer.step !== undefined;
  return (
    <div>
      <b class="note">{label}</b>
      {answer && !isSilent ? (
        <samp>
          {printable(answer.text)}
          {answer.step === undefined && "…"}
        </samp>
      ) : (
        <p class="note">{isSilent ? "It ended its answer at once." : otherwise}</p>
      )}
    </div>
  );
}

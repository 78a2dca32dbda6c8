/** The panel in which the user talks to the model. talker.ts holds what is said. */
import type { VNode } from "preact";
import { Button } from "../components/button.tsx";
import { count, printable } from "../components/format.ts";
import { Notice } from "../components/notice.tsx";
import { Panel, Pending } from "../components/panel.tsx";
import { Field } from "../components/settings.tsx";
import type { Talker, Turn } from "./talker.ts";

interface Props {
  talker: Talker;
  isReady: boolean;
  isLoaded: boolean;
}

export function Conversation({ talker, isReady, isLoaded }: Props): VNode {
  const [turns, isAnswering, { draft }] = [talker.turns.value, talker.isAnswering.value, talker];
  const canSend = isReady && !isAnswering && draft.value.trim() !== "";
  const send = (event: Event): void => {
    event.preventDefault();
    if (canSend) talker.send();
  };
  const activity = isLoaded ? "Answering…" : "Putting the model on the GPU…";
  return (
    <Panel
      title="Conversation"
      tools={
        <p class="note" aria-live="polite">
          {isAnswering ? activity : ""}
        </p>
      }
      note={`The model takes the likeliest token, up to ${talker.tokens} times, with its adapter as it is by then.`}
    >
      <div>
        <Field view="finetune" name="system" placeholder="None, or the chat template's own" />
      </div>
      {turns.length === 0 && <Pending>Talk to the model, before, during or after training.</Pending>}
      {/* While it is busy, a screen reader waits, and then reads the answer whole. */}
      <div class="turns" role="log" aria-label="Messages" aria-busy={isAnswering}>
        {turns.map((turn, index) => (
          <Exchange key={index} {...turn} />
        ))}
      </div>
      <form class="row ask" onSubmit={send}>
        <label class="field wide">
          <span>Your message</span>
          <input
            type="text"
            autocomplete="off"
            value={draft.value}
            onInput={({ currentTarget }) => {
              draft.value = currentTarget.value;
            }}
          />
        </label>
        <button type="submit" aria-disabled={!canSend}>
          Send
        </button>
        <Button isEnabled={turns.length > 0} onPress={() => (isAnswering ? talker.stop() : talker.restart())}>
          {isAnswering ? "Stop" : "Start again"}
        </Button>
      </form>
      <Notice problem={talker.asker.problem.value} />
    </Panel>
  );
}

function Exchange({ question, answer, ending }: Turn): VNode {
  return (
    <>
      <div class="question">
        <b class="note">You</b>
        <p>{printable(question)}</p>
      </div>
      <div class="answer">
        <b class="note">
          The model{ending && (ending.step ? `, after step ${count(ending.step)}` : ", before training")}
        </b>
        <samp>
          {printable(answer)}
          {!ending && "…"}
        </samp>
        {ending && <p class="note">{remarksOn(ending)}</p>}
      </div>
    </>
  );
}

function remarksOn({
  text,
  finishReason,
  promptTokens,
  cachedTokens,
  droppedTokens,
}: NonNullable<Turn["ending"]>): string {
  const endings = { stop: text ? "" : "It ended its answer at once.", length: "Cut short.", abort: "Stopped." };
  return [
    endings[finishReason],
    `The KV cache held ${count(cachedTokens)} of the prompt's ${count(promptTokens)} tokens.`,
    droppedTokens > 0 && `The context is full, so the model no longer sees ${count(droppedTokens)} of the oldest.`,
  ]
    .filter(Boolean)
    .join(" ");
}

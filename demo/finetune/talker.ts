/**
 * A conversation with the model as it is being fine-tuned. The page keeps the messages, so they outlast the worker that
 * holds the model. The worker's KV cache keeps what it computed for them, until a training step changes the weights.
 */
import { computed, signal } from "@preact/signals";
import { proxy } from "comlink";
import type { Reply } from "../../src/index.ts";
import { settingsOf } from "../experiment/address.ts";
import type { Session } from "../runs/session.ts";
import { webGpu } from "../shell/webgpu.ts";
import { Asker } from "../train/asker.ts";

export interface Turn {
  question: string;
  answer: string;
  /** Set once the answer has ended. */
  ending?: Reply & { step: number };
}

export class Talker {
  readonly turns = signal<readonly Turn[]>([]);
  /** What the user has typed, and not yet sent. */
  readonly draft = signal("");
  readonly isAnswering = computed(() => this.turns.value.some(({ ending }) => !ending));
  readonly asker: Asker;
  /** An answer holds up training. */
  readonly tokens = webGpu.isFast ? 200 : 32;
  /** Counts the conversations, so that a late answer never lands in a newer one. */
  private started = 0;

  constructor(private readonly session: Session) {
    this.asker = new Asker(session, () => [settingsOf("finetune").system]);
    computed(() => session.record.value?.folder).subscribe(() => this.restart());
  }

  async send(): Promise<void> {
    this.session.begin();
    const [{ started }, earlier, question] = [this, this.turns.value, this.draft.value];
    const show = (...last: Turn[]): void => {
      if (started === this.started) this.turns.value = [...earlier, ...last];
    };
    let answer = "";
    let isOver = false;
    const onText = proxy((piece: string): void => {
      answer += piece;
      if (!isOver) show({ question, answer });
    });
    show({ question, answer });
    this.draft.value = "";

    const system = settingsOf("finetune").system.trim() || undefined;
    const messages = earlier.flatMap((turn) => [
      { role: "user", content: turn.question },
      { role: "assistant", content: turn.answer },
    ]);
    const said = await this.asker.ask((run) => run.converse({ system, messages }, question, this.tokens, onText));
    isOver = true;
    if (said) return show({ question, answer: said.content, ending: said.reply });
    // There was no answer, so the question goes back to where it can be sent again.
    show();
    if (started === this.started) this.draft.value ||= question;
  }

  stop(): void {
    if (this.isAnswering.value) this.session.ask((run) => run.interrupt());
  }

  restart(): void {
    this.started++;
    this.turns.value = [];
  }
}

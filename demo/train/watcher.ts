/** Asks the model, as often as the adapter can afford, what it writes and how it reads. */

import { computed, effect, signal } from "@preact/signals";
import type { Inspection } from "../../src/index.ts";
import { Pacer } from "../engine/pacer.ts";
import { settingsOf } from "../experiment/address.ts";
import { isDecoder } from "../experiment/experiments.ts";
import type { Written } from "../runs/live-run.ts";
import type { Session } from "../runs/session.ts";
import { webGpu } from "../shell/webgpu.ts";
import { Asker } from "./asker.ts";

export interface Sample extends Written {
  /** Whether the text answers the prompt, rather than continuing it. */
  isAnswer: boolean;
}

/** Text that changes faster than this cannot be read. */
const MIN_PAUSE_MS = 2500;

export class TextWatcher {
  /** Oldest first. */
  readonly samples = signal<readonly Sample[]>([]);
  readonly isWriting = signal(false);
  readonly reading = signal("Call me Ishmael. Some years ago, never mind how long precisely,");
  readonly inspection = signal<Inspection | undefined>(undefined);
  readonly writer: Asker;
  readonly reader: Asker;
  private pacer = new Pacer(MIN_PAUSE_MS);

  constructor(private readonly session: Session) {
    this.writer = new Asker(session, () => [settingsOf("train").prompt, settingsOf("train").question]);
    this.reader = new Asker(session, () => [this.reading.value]);
    const folder = computed(() => session.record.value?.folder);
    effect(() => {
      void folder.value;
      [this.samples.value, this.inspection.value, this.pacer] = [[], undefined, new Pacer(MIN_PAUSE_MS)];
    });
    session.onProgress = (isResting) => {
      const isStale = (this.samples.value.at(-1)?.step ?? 0) < session.history.value.length;
      if (isStale && (isResting || (this.pacer.isDue && !document.hidden))) this.refresh();
    };
  }

  async refresh(): Promise<void> {
    if (this.isWriting.value) return;
    this.isWriting.value = true;
    const hasWritten = await this.pacer.run(async () => {
      if (isDecoder(settingsOf("train"))) await this.inspect();
      return this.write();
    });
    this.isWriting.value = false;
    // The run may have come to rest meanwhile, some steps further on.
    if (hasWritten && !this.session.isRunning.value) this.session.onProgress(true);
  }

  async inspect(): Promise<void> {
    const text = this.reading.value || " ";
    this.inspection.value = await this.reader.ask((run) => run.inspect(text));
  }

  private async write(): Promise<boolean> {
    const [settings, turn] = [settingsOf("train"), this.samples.value.length];
    const isAnswer = !isDecoder(settings);
    // Each token waits for the GPU, and a sample holds up training and Pause.
    const tokens = webGpu.isFast ? 200 : 96;
    const sample = await this.writer.ask((run) =>
      isAnswer ? run.quiz(settings.question, turn) : run.write(settings.prompt || "\n", tokens, turn),
    );
    if (sample) this.samples.value = [...this.samples.value, { ...sample, isAnswer }];
    return sample !== undefined;
  }
}

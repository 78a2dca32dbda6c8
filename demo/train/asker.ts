import { computed, effect, type Signal, signal } from "@preact/signals";
import type { Remote } from "comlink";
import type { TrainingApi } from "../engine/training-worker.ts";
import type { Session } from "../runs/session.ts";
import { isBadInput, type Problem, problemOf } from "../shell/problem.ts";

/** Asks the model for one panel, and holds any refusal of that panel's input, so that it is shown there. */
export class Asker {
  /** It lasts only as long as its cause: this input, put to this run. */
  readonly problem: Signal<Problem | undefined> = signal(undefined);
  private readonly question = computed(() => JSON.stringify([this.session.record.value?.folder, ...this.inputsOf()]));

  constructor(
    private readonly session: Session,
    private readonly inputsOf: () => string[],
  ) {
    effect(() => {
      void this.question.value;
      this.problem.value = undefined;
    });
  }

  /** Undefined if it fails. A failure that is not the input's fault is the run's, and the session reports it. */
  ask<T>(request: (run: Remote<TrainingApi>) => Promise<T>): Promise<T | undefined> {
    const asked = this.question.value;
    return this.session.ask(async (run) => {
      try {
        const answer = await request(run);
        if (asked === this.question.value) this.problem.value = undefined;
        return answer;
      } catch (error) {
        if (!isBadInput(error)) throw error;
        const { title, cause } = problemOf(error);
        // A run asks again every few seconds, and the same refusal should not be announced each time.
        if (asked === this.question.value) this.problem.value ??= { title, cause };
      }
    });
  }
}

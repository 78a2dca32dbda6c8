import type { Action } from "../parallel/schedule.ts";

export interface PassTime {
  /** How long the rank is taken up. */
  busy: number;
  /** How much later its result reaches the next rank. */
  delay: number;
}

/** Plays each stage's actions in order, each once its input has arrived. It returns when each stage finishes. */
export function simulate(schedules: readonly (readonly Action[])[], timeOf: (action: Action) => PassTime): number[] {
  const chunks = 1 + schedules.flat().reduce((last, { chunk }) => Math.max(last, chunk), 0);
  // A micro-batch's way through the model is one chain: forwards through every chunk, and then backwards.
  const linkOf = ({ pass, chunk, microBatch }: Action): number =>
    2 * chunks * microBatch + (pass === "forward" ? chunk : 2 * chunks - 1 - chunk);
  const arrivals: (number | undefined)[] = [];
  const stages = schedules.map((actions) => ({ actions, next: 0, clock: 0 }));
  for (let isMoving = true; isMoving; ) {
    isMoving = false;
    for (const stage of stages) {
      for (; stage.next < stage.actions.length; stage.next++) {
        const action = stage.actions[stage.next];
        const link = linkOf(action);
        const arrival = link % (2 * chunks) === 0 ? 0 : arrivals[link - 1];
        if (arrival === undefined) break;
        const { busy, delay } = timeOf(action);
        stage.clock = Math.max(stage.clock, arrival) + busy;
        arrivals[link] = stage.clock + delay;
        isMoving = true;
      }
    }
  }
  if (stages.some(({ actions, next }) => next < actions.length)) throw new Error("The schedule deadlocks.");
  return stages.map(({ clock }) => clock);
}

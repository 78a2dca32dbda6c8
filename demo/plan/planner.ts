import type { Plan } from "../../src/index.ts";
import { Ended, Engine } from "../engine/engine.ts";
import type { PlanApi } from "../engine/plan-worker.ts";
import { startPlanWorker } from "../engine/workers.ts";
import { isBadInput } from "../shell/problem.ts";
import type { PlanRequest } from "./request.ts";

/** Plans in a worker, one request at a time. Of those that wait only the newest is kept, so a drag builds no queue. */
export class Planner {
  private engine: Engine<PlanApi> | undefined;
  private newest: PlanRequest | undefined;
  private turn: Promise<unknown> = Promise.resolve();

  /** A plan that keeps a newer one waiting for `patienceMs` loses its worker. */
  constructor(private readonly patienceMs?: number) {}

  /** It rejects with `Ended` if it is dropped. */
  plan(request: PlanRequest): Promise<Plan> {
    this.newest = request;
    const hurry = (): unknown => this.newest === request && this.endWorker();
    const timer = this.patienceMs === undefined ? undefined : setTimeout(hurry, this.patienceMs);
    const planned = this.turn.then(() => {
      clearTimeout(timer);
      if (this.newest !== request) throw new Ended();
      this.engine ??= new Engine(startPlanWorker());
      return this.engine.call((api) => api.plan(request));
    });
    // After any other failure the worker may be broken, so the next request gets a new one.
    this.turn = planned.catch((error) => error instanceof Ended || isBadInput(error) || this.endWorker());
    return planned;
  }

  end(): void {
    this.newest = undefined;
    this.endWorker();
  }

  private endWorker(): void {
    this.engine?.end();
    this.engine = undefined;
  }
}

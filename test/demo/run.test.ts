// The orders of events that are too slow or too rare to stage in a browser, on a trainer that only counts.
import { expect, onTestFinished, test, vi } from "vitest";
import { Run } from "../../demo/run/run.ts";
import { Sampler } from "../../demo/run/sampler.ts";
import type { StepMetrics, Trainer } from "../../src/index.ts";

const STEPS = 5;

class FakeTrainer {
  readonly recipe = { trainer: { steps: STEPS } };
  readonly ranks = [{}];
  step = 0;
  isClosed = false;
  fault: Error | undefined;
  private isBusy = false;

  async run({ signal, onStep }: Parameters<Trainer["run"]>[0] = {}): Promise<void> {
    while (this.step < STEPS && !signal?.aborted) {
      await this.useGpu();
      await onStep?.({ step: ++this.step } as StepMetrics);
    }
  }

  async generate(): Promise<string> {
    await this.useGpu();
    return `text ${this.step}`;
  }

  async close(): Promise<void> {
    this.isClosed = true;
    if (this.fault) throw new Error("It cannot close either.");
  }

  private async useGpu(): Promise<void> {
    if (this.isBusy || this.isClosed) throw new Error("The trainer is busy or closed.");
    this.isBusy = true;
    await new Promise((resolve) => setTimeout(resolve));
    this.isBusy = false;
    if (this.fault) throw this.fault;
  }
}

function fakeRun(): { run: Run; trainers: FakeTrainer[] } {
  const trainers: FakeTrainer[] = [];
  const run = new Run(async () => {
    trainers.push(new FakeTrainer());
    return trainers.at(-1) as unknown as Trainer;
  });
  return { run, trainers };
}

const stepsOf = (run: Run): number[] => run.history.value.map(({ step }) => step);

/** Starts the run, stops it after two steps, and resolves while the sample that follows is being written. */
async function stopEarly(run: Run): Promise<void> {
  const unsubscribe = run.history.subscribe((history) => history.length === 2 && run.stop());
  run.start();
  await new Promise<void>((resolve) => run.phase.subscribe((phase) => phase === "stopped" && resolve()));
  unsubscribe();
}

test("Start after the end begins anew, and each trainer is closed", async () => {
  const { run, trainers } = fakeRun();
  run.start();
  await run.start(); // A double click is one Start.
  await run.start();
  expect(trainers.map(({ isClosed }) => isClosed)).toEqual([true, true]);
  expect(stepsOf(run)).toEqual([1, 2, 3, 4, 5]);
  expect(run.sample.value).toEqual({ step: 5, text: "text 5" });
});

test("Stop while preparing takes no step", async () => {
  const { run } = fakeRun();
  const idle = run.start();
  run.stop();
  await idle;
  expect([run.phase.value, stepsOf(run)]).toEqual(["stopped", []]);
});

test("Start straight after Stop waits for the sample, then continues the same run", async () => {
  const { run, trainers } = fakeRun();
  await stopEarly(run);
  expect(run.isSampling.value).toBe(true);
  await run.start();
  expect([run.phase.value, trainers.length, stepsOf(run)]).toEqual(["finished", 1, [1, 2, 3, 4, 5]]);
});

test("a failure closes the trainer and stays on show until the next Start", async () => {
  const { run, trainers } = fakeRun();
  await stopEarly(run);
  trainers[0].fault = new Error("The device was lost.");
  await run.start();
  expect([run.phase.value, run.problem.value?.cause]).toEqual(["failed", "The device was lost."]);
  expect(trainers[0].isClosed).toBe(true);
  await run.start();
  expect([run.phase.value, run.problem.value]).toEqual(["finished", undefined]);
});

test.each([1, 20, 200])("at %i ms a token, samples take about a tenth of the time at most", async (tokenMs) => {
  let [now, samplingMs] = [0, 0];
  const clock = vi.spyOn(performance, "now").mockImplementation(() => now);
  onTestFinished(() => clock.mockRestore());
  const sampler = new Sampler({
    step: 0,
    generate: async (_prompt, { tokens = 0 } = {}) => {
      now += tokens * tokenMs;
      samplingMs += tokens * tokenMs;
      return "";
    },
  });
  for (; now < 600_000; now += 500) if (sampler.isDue) await sampler.write();
  expect(samplingMs / now).toBeGreaterThan(0.05);
  expect(samplingMs / now).toBeLessThan(0.11);
});

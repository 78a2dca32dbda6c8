// These give a rank only a second or two to show progress, so vitest.config.ts runs them with nothing alongside.

import { afterEach, expect, test, vi } from "vitest";
import { Trainer } from "../../src/index.ts";
import { StatusReporter, Watchdog } from "../../src/train/watchdog.ts";
import { storeWithText, TINY, train } from "../support/runs.ts";
import { layout } from "../support/sharded.ts";

afterEach(() => vi.unstubAllGlobals());

/** Makes every new worker a faulty one, and keeps those that are alive. */
function watchWorkers() {
  const alive = [];
  class Watched extends Worker {
    constructor(_, options) {
      super(new URL("./faulty-worker.ts", import.meta.url), options);
      alive.push(this);
    }
    terminate() {
      alive.splice(alive.indexOf(this), 1);
      super.terminate();
    }
  }
  vi.stubGlobal("Worker", Watched);
  return alive;
}

test("an impossible layout starts no worker", async () => {
  const alive = watchWorkers();
  await expect(Trainer.open(TINY, { store: storeWithText(), overrides: layout("tp=3") })).rejects.toThrow("impossible");
  expect(alive).toEqual([]);
});

test("a stall during a rehearsal is blamed on the rank that holds the turn", async () => {
  const alive = watchWorkers();
  const overrides = { ...layout("tp=2"), "trainer.stallSeconds": 1, "trainer.steps": 1 };
  const trainer = await Trainer.open(TINY, { store: storeWithText(), overrides });
  await trainer.run();
  alive[1].postMessage({ fault: "stalls" });
  await expect(trainer.replayTimeline()).rejects.toThrow("The run failed on rank 1 (tp 1). It has made no progress");
});

test.each([
  ["throws", "A fault for the test"],
  ["crashes", "A fault for the test"],
  ["stalls", "no progress"],
  ["spins", "no progress"],
  ["loses its device", /device|GPU/],
])("a worker that %s ends the run, and the last checkpoint resumes", async (fault, cause) => {
  const alive = watchWorkers();
  const store = storeWithText();
  const overrides = { ...layout("dp=2"), "trainer.checkpointEvery": 1, "trainer.steps": 4, "trainer.stallSeconds": 2 };
  const trainer = await Trainer.open(TINY, { store, overrides, out: "run" });
  const onStep = ({ step }) => step === 3 && alive[1].postMessage({ fault });
  const error = await trainer.run({ onStep }).catch((thrown) => thrown);
  expect(error.message).toContain("The run failed on rank 1 (dp 1).");
  expect(error.message).toMatch(cause);
  expect(alive).toEqual([]);

  const resumed = await train({ store, overrides: { "trainer.steps": 4 }, out: "run" });
  expect(resumed[0].step).toBeGreaterThanOrEqual(3);
});

test("compiling may outlast the patience, but silence afterwards may not", async () => {
  const watchdog = new Watchdog(0.5);
  const reporter = new StatusReporter(watchdog.connect(), {}, { listeners: new Set() });
  const stalls = [];
  const stopWatching = watchdog.watch(new Set([0]), (rank) => stalls.push(rank));
  await reporter.compiling(1, () => new Promise((resolve) => setTimeout(resolve, 1500)));
  expect(stalls).toEqual([]);
  await expect.poll(() => stalls, { timeout: 5000 }).toContain(0);
  stopWatching();
  watchdog.close();
});

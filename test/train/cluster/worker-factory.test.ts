import { expect, onTestFinished, test, vi } from "vitest";
import { serveWorker, setWorkerFactory } from "../../../src/index.ts";
import { startServices } from "../../../src/train/cluster/start-services.ts";
import { train } from "../../support/runs.ts";

const startPlugged = (): Worker => new Worker(new URL("./plugged-worker.ts", import.meta.url), { type: "module" });

test("a worker may await its plugins before it serves", async () => {
  setWorkerFactory(startPlugged);
  const { services, end } = startServices(1, () => {});
  onTestFinished(end);
  const service = await services[0];
  await service.openerFor("snake");
  await expect(service.openerFor("adder")).rejects.toThrow('none that defines the model "adder"');
});

test("a worker that never serves is named as the cause", async () => {
  setWorkerFactory(() => Object.assign(new EventTarget(), { postMessage() {}, terminate() {} }));
  vi.useFakeTimers();
  onTestFinished(() => void vi.useRealTimers());
  const failing = expect(startServices(1, () => {}).services[0]).rejects.toThrow("has not called serveWorker()");
  await vi.advanceTimersByTimeAsync(30_000);
  await failing;
});

test("each call is refused in the wrong place or form", async () => {
  expect(serveWorker).toThrow("belongs in the script of a worker");
  expect(() => setWorkerFactory("./worker.js")).toThrow("needs a function");
  setWorkerFactory(() => undefined);
  await expect(train({})).rejects.toThrow("must return a new Worker each time");
});

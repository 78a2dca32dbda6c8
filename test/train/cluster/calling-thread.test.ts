import { fileURLToPath } from "node:url";
import { expect, test } from "vitest";

/** A script that leaves a port or a timer open never exits, and is killed. */
async function runScript(part: string) {
  const args = ["run", "-A", fileURLToPath(new URL("./inline-script.ts", import.meta.url)), part];
  const options = { args, env: { LP_NUM_THREADS: "0" }, signal: AbortSignal.timeout(200_000) };
  const { code, stdout, stderr } = await new Deno.Command(Deno.execPath(), options).output();
  expect([code, new TextDecoder().decode(stderr)]).toEqual([0, ""]);
  return JSON.parse(new TextDecoder().decode(stdout));
}

test("a model that only the script defines runs in the calling thread, to the same bits as in workers", async () => {
  const { inline, inWorkers, workersForInline, workersStarted, lacking, openDevices } = await runScript("comparison");
  expect(inline[0].losses).toEqual([expect.any(Number), expect.any(Number)]);
  expect(inline).toEqual(inWorkers);
  expect([workersForInline, workersStarted > 0, openDevices]).toEqual([0, true, 0]);
  expect(lacking).toContain('none that defines the model "faulty"');
});

test("in the calling thread, a fault ends the run and closes its devices, and slow compiling is no fault", async () => {
  const { thrown, slowKernels, text, midRun, openDevices } = await runScript("faults");
  const fault = /^The run failed on rank 1 \(pp 1\). My second layer is wrong.\s+at .*inline-script.ts, line \d+$/;
  expect(thrown).toEqual(Array(2).fill(expect.stringMatching(fault)));
  expect([slowKernels <= 0, text]).toEqual([true, expect.any(String)]);
  expect(midRun).toBe("The run failed on rank 1 (dp 1). A fault for the test.");
  expect(openDevices).toBe(0);
});

test("the tuner needs only the shapes of such a model, so it keeps its worker", async () => {
  const { warnings, timed, workersStarted } = await runScript("tuning");
  expect([warnings, timed > 0, workersStarted]).toEqual([[], true, 1]);
});

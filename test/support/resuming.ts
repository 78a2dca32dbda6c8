import { expect } from "vitest";
import { train } from "./runs.ts";

/** Trains 8 steps into "whole", and again into "broken" with a stop after 4. Gives the unbroken run's steps. */
export async function expectLearnsAndResumes(store, overrides) {
  const steps = await train({ store, overrides, out: "whole" });
  expect(steps[7].loss).toBeLessThan(steps[0].loss - 1);
  await train({ store, overrides, out: "broken" }, { stopAfter: 4 });
  await train({ store, overrides, out: "broken" });
  const read = (run, file) => store.read(`${run}/checkpoints/step-8/${file}.safetensors`);
  for (const file of ["model", "optimizer"])
    expect(Buffer.compare(await read("broken", file), await read("whole", file))).toBe(0);
  return steps;
}

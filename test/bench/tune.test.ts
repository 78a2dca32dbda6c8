import { expect, test } from "vitest";
import { type Standing, tune, winnerOf } from "../../src/bench/tune.ts";
import { MATMUL_LADDER } from "../../src/kernels/matmul/ladder.ts";
import { LOADS_LADDER, variantNamed } from "../../src/kernels/tuning.ts";
import { readTuning, type TuningCache, writeTuning } from "../../src/train/tuning/cache.ts";

function cacheInMemory(): TuningCache {
  let kept: string | undefined;
  return {
    read: async () => kept,
    write: async (text) => {
      kept = text;
    },
  };
}

test("the winners are kept for this adapter, and for no other", async () => {
  const tuningCache = cacheInMemory();
  await writeTuning(tuningCache, "another adapter", { matmul: "naive" });
  const { adapter, pinned } = await tune({ tuningCache, quick: true });

  const { loads, ...matmuls } = pinned;
  expect(LOADS_LADDER.map(({ name }) => name)).toContain(loads);
  for (const name of Object.values(matmuls)) expect(variantNamed(MATMUL_LADDER, name).lossyTolerance).toBeUndefined();
  expect(await readTuning(tuningCache, adapter)).toEqual(pinned);
  expect(await readTuning(tuningCache, "another adapter")).toEqual({ matmul: "naive" });
  expect(await readTuning(tuningCache, "a third")).toEqual({});
});

test("a tuning that is stopped keeps nothing", async () => {
  const tuningCache = cacheInMemory();
  const stop = new AbortController();
  const tuning = tune({ tuningCache, quick: true, signal: stop.signal, onProgress: () => stop.abort() });
  await expect(tuning).rejects.toMatchObject({ name: "AbortError" });
  expect(await tuningCache.read()).toBeUndefined();
});

test("the default gives way only to a rival that wins beyond the noise", () => {
  const standing = (name: string, ms: number, spread: number): Standing => ({ name, time: { ms, spread, samples: 5 } });
  const holder = standing("default", 10, 0.02);
  expect(winnerOf([holder, standing("rival", 8, 0.02)], "default")).toBe("rival");
  expect(winnerOf([holder, standing("rival", 8, 0.3)], "default")).toBe("default");
  expect(winnerOf([holder, standing("rival", 9.8, 0)], "default")).toBe("default");
  expect(winnerOf([standing("rival", 20, 0.5)], "default")).toBe("rival");
});

import { expect, onTestFinished, test, vi } from "vitest";
import { InputError } from "../../src/errors.ts";
import { deviceFeatures, optionalFeatures, requestAdapter, summarize } from "../../src/gpu/adapter.ts";
import { loadDawn } from "../../src/gpu/implementation.ts";
import { nanosecondsPerTick } from "../../src/gpu/timestamps.ts";

const MATRICES = "chromium-experimental-subgroup-matrix";

function useWebGpu(name: string): void {
  vi.stubEnv("SHARDLAB_WEBGPU", name);
  onTestFinished(() => void vi.unstubAllEnvs());
}

function product(M: number, N: number, K: number, resultComponentType = "f32") {
  return { componentType: "f16", resultComponentType, M, N, K };
}

test.each([
  [[product(8, 8, 8), product(16, 16, 16)], true, ["subgroup-matrix-8", "subgroup-matrix-16"]],
  [[product(16, 8, 16), product(16, 16, 16)], true, ["subgroup-matrix-16"]],
  [[product(8, 16, 16), product(8, 8, 8, "f16")], true, []],
  [[product(8, 8, 8)], false, []],
  [undefined, true, []],
])("subgroup matrices are requested only where f16 is summed in f32 on a square: %#", (configs, hasF16, sizes) => {
  const f16 = hasF16 ? ["shader-f16"] : [];
  const adapter = { features: new Set([MATRICES, ...f16]), info: { subgroupMatrixConfigs: configs } };
  const requested = sizes.length > 0 ? [...f16, MATRICES] : f16;
  expect(deviceFeatures(adapter)).toEqual(requested);
  expect(optionalFeatures(adapter)).toEqual([...requested, ...sizes]);
});

test("on Dawn an adapter is named and classed by its card, and not by its driver", async () => {
  useWebGpu("dawn");
  const info = { device: "apple-m2-pro", description: "Metal driver on macOS" };
  const limits = { maxStorageBufferBindingSize: 1, maxBufferSize: 1 };
  const summary = await summarize({ info, features: new Set() }, { limits });
  expect(summary).toMatchObject({ name: "apple-m2-pro on Dawn", class: "apple" });
});

test("a missing Dawn and a misspelt SHARDLAB_WEBGPU are refused with what to do", async () => {
  const missing = loadDawn("./no-such-package.js");
  await expect(missing).rejects.toThrow(InputError);
  await expect(missing).rejects.toThrow("npm run setup dawn");
  useWebGpu("chrome");
  await expect(requestAdapter()).rejects.toThrow("must be one of deno, dawn");
});

test.each([10, 52.083, 83.333])(
  "a tick of %d ns is recovered, despite a late reading and a reset counter",
  (period) => {
    const delaysMs = [40, 0.2, 0.1, 0.3, 0.2, 0.1, 0.2];
    const readings = delaysMs.map((delay, index) => ({
      hostMs: 40 * index,
      ticks: BigInt(Math.round((1e6 * (40 * index + delay)) / period)) + (index < 6 ? 2n ** 60n : 0n),
    }));
    expect(nanosecondsPerTick(readings) / period).toBeCloseTo(1, 2);
  },
);

test.each([1_050_000n, 0n])("a counter that gains %s ticks a millisecond is taken for nanoseconds", (perMs) => {
  expect(nanosecondsPerTick([0, 40, 80].map((hostMs) => ({ hostMs, ticks: perMs * BigInt(hostMs) })))).toBe(1);
});

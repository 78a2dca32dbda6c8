import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { normals, permutedIndex, randomKey, uniformAt } from "../../src/data/random.ts";

const range = (count: number): number[] => Array.from({ length: count }, (_, index) => index);
const mean = (values: number[]): number => values.reduce((sum, value) => sum + value, 0) / values.length;

/** Pearson's χ² test for equally likely outcomes, at five standard deviations. */
function expectEvenSpread(draws: (number | string)[], outcomes: number): void {
  const counts = new Map<number | string, number>();
  for (const draw of draws) counts.set(draw, (counts.get(draw) ?? 0) + 1);
  const expected = draws.length / outcomes;
  const chiSquared = [...counts.values()].reduce((sum, count) => sum + (count - expected) ** 2 / expected, 0);
  expect(counts.size).toBe(outcomes);
  expect(chiSquared).toBeLessThan(outcomes - 1 + 5 * Math.sqrt(2 * (outcomes - 1)));
}

describe("randomKey", () => {
  it("depends on every bit of the seed", () => {
    const seeds = [0, -1, 2 ** 53 - 1, ...range(54).map((bit) => 2 ** bit)];
    expect(new Set(seeds.map((seed) => randomKey(seed))).size).toBe(seeds.length);
  });

  it("depends on the labels' order, type and boundaries", () => {
    const labelLists = [[], [""], [0], [1], ["1"], [1, 2], [2, 1], ["ab", "c"], ["a", "bc"], ["abc"], ["🐋"], ["🐳"]];
    const keys = labelLists.map((labels) => randomKey(7, ...labels));
    expect(new Set(keys).size).toBe(labelLists.length);
    expect(keys).toEqual(keys.map((key) => key >>> 0));
  });
});

describe("uniformAt", () => {
  it("is strictly inside (0, 1) and exact in f32", () => {
    fc.assert(
      fc.property(fc.nat(2 ** 32 - 1), fc.nat(2 ** 32 - 1), (key, index) => {
        const value = uniformAt(key, index);
        return value > 0 && value < 1 && Math.fround(value) === value;
      }),
    );
  });

  it("is independent between neighbouring indices, and between neighbouring seeds", () => {
    const cell = (x: number, y: number): number => 16 * Math.floor(16 * x) + Math.floor(16 * y);
    const [key, nextKey] = [randomKey(0), randomKey(1)];
    expectEvenSpread(
      range(100_000).map((i) => cell(uniformAt(key, 2 * i), uniformAt(key, 2 * i + 1))),
      256,
    );
    expectEvenSpread(
      range(100_000).map((i) => cell(uniformAt(key, i), uniformAt(nextKey, i))),
      256,
    );
  });
});

describe("normals", () => {
  it("has the moments and tails of a standard normal", () => {
    const values = [...normals(randomKey(1), 1_000_000)];
    expect(mean(values)).toBeCloseTo(0, 2);
    expect(mean(values.map((x) => x ** 2))).toBeCloseTo(1, 2);
    expect(mean(values.map((x) => x ** 4))).toBeCloseTo(3, 1);
    expect(mean(values.map((x) => Number(Math.abs(x) > 3)))).toBeCloseTo(0.0027, 3);
    expect(mean(values.slice(1).map((x, i) => x * values[i]))).toBeCloseTo(0, 2);
  });

  it("does not depend on how many are drawn", () => {
    for (const count of range(6)) expect(normals(3, count)).toEqual(normals(3, 6).slice(0, count));
  });
});

describe("permutedIndex", () => {
  it("is a bijection", () => {
    fc.assert(
      fc.property(fc.nat(2 ** 32 - 1), fc.integer({ min: 1, max: 1100 }), (key, count) => {
        const shuffled = range(count).map((index) => permutedIndex(key, count, index));
        expect(shuffled.sort((a, b) => a - b)).toEqual(range(count));
      }),
    );
  });

  it("makes every order of four items equally likely", () => {
    expectEvenSpread(
      range(12_000).map((seed) =>
        range(4)
          .map((i) => permutedIndex(randomKey(seed), 4, i))
          .join(),
      ),
      24,
    );
  });

  it("spreads the start of a huge range over all of it", () => {
    expectEvenSpread(
      range(10_000).map((i) => Math.floor(permutedIndex(5, 1e12, i) / 1e10)),
      100,
    );
  });

  it("refuses an index outside the range, whose cycle might never enter it", () => {
    expect(() => permutedIndex(1, 0, 0)).toThrow(RangeError);
  });
});

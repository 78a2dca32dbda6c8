import fc from "fast-check";
import { expect, it } from "vitest";
import { sampleOrder as visitsOf } from "../../src/data/order.ts";

const sampleOrder = (...args) => visitsOf(...args).map(({ index }) => index);

it("wraps in file order when not shuffled", () => {
  expect(sampleOrder({ size: 3, seed: 9, shuffle: false }, 2, 6)).toEqual([2, 0, 1, 2, 0, 1]);
});

it("visits every sample once an epoch, in an order that the epoch and the seed decide", () => {
  const order = { size: 50, seed: 1, shuffle: true };
  const epochs = [sampleOrder(order, 0, 50), sampleOrder(order, 50, 50), sampleOrder({ ...order, seed: 2 }, 0, 50)];
  for (const epoch of epochs) expect(epoch.toSorted((a, b) => a - b)).toEqual([...Array(50).keys()]);
  expect(new Set(epochs.map(String)).size).toBe(3);
});

it("gives the same stream wherever a run resumes", () => {
  const orders = fc.record({ size: fc.integer({ min: 1, max: 20 }), seed: fc.nat(), shuffle: fc.boolean() });
  fc.assert(
    fc.property(orders, fc.nat(60), (order, first) => {
      expect(sampleOrder(order, first, 60 - first)).toEqual(sampleOrder(order, 0, 60).slice(first));
    }),
  );
});

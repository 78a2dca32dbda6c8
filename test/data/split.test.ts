import { expect, it } from "vitest";
import { splitEnds, splitShares } from "../../src/data/split.ts";

it.each([
  ["99,1,0", [0.99, 0.01, 0]],
  ["90, 10", [0.9, 0.1, 0]],
  ["2,1,1", [0.5, 0.25, 0.25]],
  ["0.75,.25", [0.75, 0.25, 0]],
  ["100", [1, 0, 0]],
])("reads the split %j", (split, shares) => {
  expect(splitShares(split)).toEqual(shares);
});

it.each(["", "0,1", "90,", "90,-10", "1,1,1,1", "90;10", "ninety", "0x10"])("refuses the split %j", (split) => {
  expect(splitShares(split)).toBeUndefined();
});

it.each([
  ["99,1,0", 50, 50, 50],
  ["99,1,0", 150, 148, 150],
  ["1,1", 5, 2, 5],
  ["1,1", 7, 4, 7],
  ["8,1,1", 10, 8, 9],
  ["1,99", 3, 1, 3],
  ["1,1,98", 3, 1, 1],
])("rounds %j of %i as Python does, keeping a row for training", (split, count, trainEnd, validationEnd) => {
  expect(splitEnds(split, count, 1)).toEqual({ trainEnd, validationEnd });
});

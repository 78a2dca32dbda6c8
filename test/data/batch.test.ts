import { expect, it } from "vitest";
import { collate } from "../../src/data/batch.ts";

const N = 0xffffffff;
const rows = (...values: number[][]): Uint32Array => Uint32Array.from(values.flat());

it("shifts labels, and pads short samples and spare rows", () => {
  const full = { ids: [5, 6, 7, 8], labels: [-100, -100, 0, 9] };
  const short = { ids: [3, 4], labels: [3, 4] };
  expect(collate([full, short], 3, 3)).toEqual({
    fields: {
      tokens: rows([5, 6, 7], [3, 4, 0], [0, 0, 0]),
      targets: rows([N, 0, 9], [4, N, N], [N, N, N]),
      positions: rows([0, 1, 2], [0, 1, 2], [0, 1, 2]),
      segments: rows([0, 0, 0], [0, 0, N], [N, N, N]),
    },
    targetCount: 3,
  });
});

it("never drops a sample silently", () => {
  expect(() => collate([{ ids: [1], labels: [1] }], 0, 3)).toThrow(RangeError);
});

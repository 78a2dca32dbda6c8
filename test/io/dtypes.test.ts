import fc from "fast-check";
import { expect, test } from "vitest";
import { LARGEST_F16, toF16 } from "../../src/io/tensors/float-formats.ts";
import { toQ8Blocks } from "../../src/io/tensors/q8-blocks.ts";

const differences = (values: Float32Array): number[] => {
  const [ours, builtIn] = [toF16(values), new Uint16Array(new Float16Array(values).buffer)];
  return [...values.filter((_, at) => ours[at] !== builtIn[at])];
};

test("f16 rounds as the runtime's own Float16Array does, at every tie and in between", () => {
  const finite = new Float16Array(Uint16Array.from({ length: 0x7c00 }, (_, bits) => bits).buffer);
  const ties = Float32Array.from(finite.subarray(1), (value, at) => (value + finite[at]) / 2);
  for (const factor of [1, -1, 1 + 2 ** -23, 1 - 2 ** -23])
    expect(differences(ties.map((x) => x * factor))).toEqual([]);
  const inRange = fc.float32Array({ min: -LARGEST_F16, max: LARGEST_F16, noNaN: true });
  fc.assert(fc.property(inRange, (values) => differences(values).length === 0));
});

test("q8_0 rounds halves away from zero, and a block of zeros has the scale zero", () => {
  const values = new Float32Array(64);
  values.set([-127, 0.5, -0.5, 2.5, -2.5, 0.49]);
  const bytes = toQ8Blocks(values);
  expect(new DataView(bytes.buffer).getFloat16(0, true)).toBe(1);
  expect([...new Int8Array(bytes.buffer, 2, 6)]).toEqual([-127, 1, -1, 3, -3, 0]);
  expect([...bytes.subarray(34)]).toEqual(Array(34).fill(0));
});

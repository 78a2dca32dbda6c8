/** The kinds of input that a user's model or loss declares. A shape is that of one sample, so a label's is []. */
import type { Input } from "../data/samples.ts";
import { Operands } from "../graph/operands.ts";
import type { Shape } from "../graph/tensor.ts";
import { checkShape } from "../nn/values.ts";
import type { Rule } from "./definition.ts";

/** f32 holds every whole number up to this. */
const MAX_LIMIT = 2 ** 24;

export function floats(shape: Shape = []): Input {
  checkShape("floats", shape);
  return { shape };
}

/** Whole numbers from 0 to `limit` − 1, such as labels or token ids. Only these can index. */
export function integers(limit: number, shape: Shape = []): Input {
  const isLimit = Number.isInteger(limit) && limit > 0 && limit <= MAX_LIMIT;
  new Operands("integers").require(isLimit, `the number of classes first, from 1 to ${MAX_LIMIT}`, limit);
  checkShape("integers", shape);
  return { shape, limit };
}

export const INPUTS: Rule = [
  "an object of inputs, such as { pixels: floats([28, 28]), label: integers(10) }",
  (value) =>
    value instanceof Object &&
    Object.keys(value).length > 0 &&
    Object.values(value).every((input) => Array.isArray(input?.shape)),
];

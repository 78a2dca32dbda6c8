/** Only a plugin's author knows which shapes an op takes, and the op's `sample` is where they have said so. */
import type { Random } from "../checks/random.ts";
import { InputError } from "../errors.ts";
import { isTensor, isWeight, Operands } from "../graph/operands.ts";
import { type Shape, widthOf } from "../graph/tensor.ts";
import { range, roundUp } from "../kernels/kernel.ts";

type Sampler = (random: Pick<Random, "matrix" | "integers">) => readonly unknown[];

/** Only the sample's shapes matter here. */
const BLANKS: Parameters<Sampler>[0] = {
  matrix: (rows, width) => range(rows).map(() => Array<number>(width).fill(0)),
  integers: (count) => new Uint32Array(count),
};

/** Each argument must be of its sample's kind. Two of one shape there, or a matrix and a row of it, must be so here. */
export function checkArguments(name: string, sample: Sampler, given: readonly unknown[]): void {
  const check = new Operands(`The op "${name}"`);
  const examples = sample(BLANKS);
  const floats: { at: number; sampled: Shape; shape: Shape }[] = [];
  for (const [at, example] of (Array.isArray(examples) ? examples : []).entries()) {
    const [argument, role] = [given[at], `argument ${at + 1}`];
    if (typeof example === "number") {
      check.require(argument === undefined || Number.isFinite(argument), `${role} to be a finite number`, argument);
    } else if (example instanceof Uint32Array) {
      check.require(isTensor(argument) && argument.dtype === "u32", `${role} to be a tensor of integers`, argument);
    } else if (Array.isArray(example)) {
      const isFloats = isWeight(argument) || (isTensor(argument) && argument.dtype !== "u32");
      check.require(isFloats, `${role} to be a tensor of floats or a weight`, argument);
      const sampled = Array.isArray(example[0]) ? [example.length, example[0].length] : [example.length];
      if (isFloats) floats.push({ at, sampled, shape: argument.shape });
    }
  }

  for (const [index, one] of floats.entries()) {
    const other = floats
      .slice(0, index)
      .find((each) => fit(one.sampled, each.sampled) && !fit(padded(one.shape), padded(each.shape)));
    if (!other) continue;
    throw new InputError(
      `The op "${name}" was given [${other.shape.join(", ")}] and [${one.shape.join(", ")}] as arguments ` +
        `${other.at + 1} and ${one.at + 1}, whose sizes agree in its sample. Make them agree, or if the op takes ` +
        "sizes that differ, give its sample such sizes.",
    );
  }
}

/** A vector serves any number of rows. */
function fit(one: Shape, other: Shape): boolean {
  return one.at(-1) === other.at(-1) && (one.length === 1 || other.length === 1 || one[0] === other[0]);
}

/** A gated unit's result is as wide as its padded rows, so widths count only to whole quads. */
function padded(shape: Shape): Shape {
  return shape.with(-1, roundUp(widthOf({ shape }), 4));
}

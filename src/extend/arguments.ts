/** Only a plugin's author knows which shapes an op takes, and the op's `sample` is where they have said so. */
import type { Random } from "../checks/random.ts";
import { InputError } from "../errors.ts";
import { isTensor, isWeight, Operands } from "../graph/operands.ts";
import { type Shape, type Tensor, widthOf } from "../graph/tensor.ts";
import { ceilDiv, range } from "../kernels/kernel.ts";

type Sampler = (random: Pick<Random, "matrix" | "integers">) => readonly unknown[];

/** Only the sample's shapes matter here. */
const BLANKS: Parameters<Sampler>[0] = {
  matrix: (rows, width) => range(rows).map(() => Array<number>(width).fill(0)),
  integers: (count) => new Uint32Array(count),
};

interface FloatArgument {
  at: number;
  shape: Shape;
  sampledWidth: number;
}

/** Each argument must be of its sample's kind. Returns those that hold floats. */
export function checkKinds(name: string, sample: Sampler, given: readonly unknown[]): FloatArgument[] {
  const check = new Operands(`The op "${name}"`);
  const examples = sample(BLANKS);
  const floats: FloatArgument[] = [];
  for (const [at, example] of (Array.isArray(examples) ? examples : []).entries()) {
    const [argument, role] = [given[at], `argument ${at + 1}`];
    if (typeof example === "number") {
      check.require(argument === undefined || Number.isFinite(argument), `${role} to be a finite number`, argument);
    } else if (example instanceof Uint32Array) {
      check.require(isTensor(argument) && argument.dtype === "u32", `${role} to be a tensor of integers`, argument);
    } else if (Array.isArray(example)) {
      const isFloats = isWeight(argument) || (isTensor(argument) && argument.dtype !== "u32");
      check.require(isFloats, `${role} to be a tensor of floats or a weight`, argument);
      const sampledWidth = (Array.isArray(example[0]) ? example[0] : example).length;
      if (isFloats) floats.push({ at, sampledWidth, shape: argument.shape });
    }
  }

  return floats;
}

/**
 * An op whose result has the shape of one argument works row by row. If its sample gives another argument the same
 * width, as a gain's or a second term's, then its kernel reads both by one index, and would read past the narrower.
 */
export function checkWidths(name: string, floats: readonly FloatArgument[], result: Tensor): void {
  const like = floats.find(({ shape }) => String(shape) === String(result.shape));
  // A gated unit's result is as wide as its padded rows, so widths count only to whole quads.
  const quadsInRow = (argument: FloatArgument): number => ceilDiv(widthOf(argument), 4);
  const other =
    like && floats.find((each) => each.sampledWidth === like.sampledWidth && quadsInRow(each) !== quadsInRow(like));
  if (!like || !other) return;
  throw new InputError(
    `The op "${name}" was given [${like.shape.join(", ")}] and [${other.shape.join(", ")}] as arguments ` +
      `${like.at + 1} and ${other.at + 1}, whose widths agree in its sample. Make them agree, or if the op takes ` +
      "widths that differ, give its sample such widths.",
  );
}

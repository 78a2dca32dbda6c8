/**
 * The elementwise ops, under PyTorch's names. Each is a function of the elementwise kernel and a rule for its gradient.
 * graph/elementwise.ts fuses a chain of them into one launch, so an op such as `silu` can simply be made of others.
 *
 * Operands broadcast as in NumPy and PyTorch: shapes are lined up from the right, and a size of 1 stretches to match.
 * An operand that was stretched was used several times, so its gradient is summed back to its own shape.
 */
import { InputError } from "../errors.ts";
import { addGradient, add as addSameShapes, needsGradient, onBackward } from "../graph/autodiff.ts";
import { elementwise } from "../graph/elementwise.ts";
import { Operands } from "../graph/operands.ts";
import { isShard } from "../graph/shards.ts";
import { type Shape, type Tensor, view } from "../graph/tensor.ts";
import type { ElementwiseFunction } from "../kernels/elementwise/kernel.ts";
import { range } from "../util/math.ts";
import { sumToShape } from "./sums.ts";
import { checkNoMore, finite, inSplits, isSameShape, likeIds, shapeText, type TensorLike, tensorOf } from "./values.ts";

/** A number stands for a constant of any shape. */
export type Operand = TensorLike | number;

/** One operand's share of the gradient, at the result's shape. `x` holds all the operands. */
type Rule = (dY: Tensor, x: readonly (Tensor | number)[], y: Tensor) => Tensor;

/** The shape that these broadcast to, if they do. */
export function broadcastShape(shapes: readonly Shape[]): Shape | undefined {
  const dims = Math.max(0, ...shapes.map(({ length }) => length));
  const result = range(dims).map((dim) => Math.max(...shapes.map((shape) => shape.at(dim - dims) ?? 1)));
  const fits = (shape: Shape): boolean => shape.every((size, dim) => [1, result.at(dim - shape.length)].includes(size));
  return shapes.every(fits) ? result : undefined;
}

function operandOf(op: string, given: Operand): Tensor | number {
  if (typeof given !== "number") return tensorOf(op, given);
  new Operands(op).require(!Number.isNaN(given), "a tensor or a number", given);
  return finite(given);
}

/** `rules` has an entry for each operand that has a gradient. `op` is the name for errors, if it is another. */
function apply(
  name: ElementwiseFunction,
  given: readonly Operand[],
  rules: readonly (Rule | undefined)[],
  op: string = name,
): Tensor {
  const operands = given.map((operand) => operandOf(op, operand));
  const tensors = operands.filter((operand) => typeof operand !== "number");
  const shape = broadcastShape(tensors.map((x) => x.shape));
  if (!shape) {
    throw new InputError(
      `${op} cannot broadcast ${tensors.map(shapeText).join(" with ")}. ` +
        "Counted from the right, the sizes of each dimension must be equal, or 1.",
    );
  }
  // As in PyTorch, the result has the widest type of its operands, and a scalar does not count.
  const types = tensors.filter((x) => x.shape.length > 0).map(({ dtype }) => dtype);
  const y = elementwise(name, operands, shape, types.length === 0 || types.includes("f32") ? "f32" : "bf16");
  if (rules.length === 0) return y;
  if (tensors.filter(needsGradient).every((x) => inSplits.has(x))) inSplits.add(y);
  else checkNoPartialGradient(op, tensors);
  onBackward([y], ([dY]) => {
    for (const [at, x] of operands.entries()) {
      const rule = rules[at];
      if (rule && typeof x !== "number") addGradient(x, () => sumToShape(rule(dY, operands, y), x.shape));
    }
  });
  return y;
}

/** Under tensor parallelism, a whole tensor that meets a rank's shard would get only that rank's part of its gradient. */
function checkNoPartialGradient(op: string, tensors: readonly Tensor[]): void {
  const whole = tensors.find((x) => needsGradient(x) && !isShard(x) && !inSplits.has(x));
  if (!whole || !tensors.some(isShard)) return;
  throw new InputError(
    `${op} joins a rank's part of a column-parallel layer's result with ${shapeText(whole)}, which every rank has whole. ` +
      'If that is a parameter, list it in the splits as "partial". Otherwise move the op after the row-parallel layer.',
    "parallel.tp",
  );
}

export function add(a: Operand, b: Operand): Tensor {
  const [left, right] = [operandOf("add", a), operandOf("add", b)];
  // The sum of two like tensors, such as a residual connection, can join the kernel before it. See graph/passes/fuse.ts.
  const areTensors = typeof left !== "number" && typeof right !== "number" && isShard(left) === isShard(right);
  if (areTensors && isSameShape(left.shape, right.shape) && left.dtype === right.dtype)
    return addSameShapes(left, right);
  return apply("add", [left, right], [(dY) => dY, (dY) => dY]);
}

export function sub(a: Operand, b: Operand): Tensor {
  return apply("sub", [a, b], [(dY) => dY, (dY) => neg(dY)]);
}

export function mul(a: Operand, b: Operand): Tensor {
  return apply("mul", [a, b], [(dY, [, right]) => mul(dY, right), (dY, [left]) => mul(dY, left)]);
}

export function div(a: Operand, b: Operand): Tensor {
  return apply("div", [a, b], [(dY, [, right]) => div(dY, right), (dY, [, right], y) => neg(div(mul(dY, y), right))]);
}

export function neg(x: TensorLike): Tensor {
  return mul(tensorOf("neg", x), -1);
}

export function abs(x: TensorLike): Tensor {
  return apply("abs", [x], [(dY, inputs) => mul(dY, apply("sign", inputs, []))]);
}

export function exp(x: TensorLike): Tensor {
  return apply("exp", [x], [(dY, _, y) => mul(dY, y)]);
}

export function log(x: TensorLike): Tensor {
  return apply("log", [x], [(dY, [input]) => div(dY, input)]);
}

export function sqrt(x: TensorLike): Tensor {
  return apply("sqrt", [x], [(dY, _, y) => div(dY, mul(y, 2))]);
}

/** 1 / √x */
export function rsqrt(x: TensorLike): Tensor {
  return apply("rsqrt", [x], [(dY, [input], y) => mul(dY, div(mul(y, -0.5), input))]);
}

/** x to a constant power. A whole power is taken by multiplying, so only then may x be negative. */
export function pow(x: TensorLike, exponent: number): Tensor {
  const base = tensorOf("pow", x);
  new Operands("pow").number("its exponent", exponent);
  if (!Number.isInteger(exponent)) {
    return apply("pow", [base, exponent], [(dY) => mul(dY, mul(pow(base, exponent - 1), exponent))]);
  }
  if (exponent < 0) return div(1, pow(base, -exponent));
  if (exponent <= 1) return exponent === 1 ? base : expand(1, base.shape);
  const half = pow(base, Math.floor(exponent / 2));
  return exponent % 2 === 0 ? mul(half, half) : mul(mul(half, half), base);
}

export function sin(x: TensorLike): Tensor {
  return apply("sin", [x], [(dY, inputs) => mul(dY, apply("cos", inputs, []))]);
}

export function cos(x: TensorLike): Tensor {
  return apply("cos", [x], [(dY, inputs) => neg(mul(dY, apply("sin", inputs, [])))]);
}

export function tanh(x: TensorLike): Tensor {
  return apply("tanh", [x], [(dY, _, y) => mul(dY, sub(1, mul(y, y)))]);
}

export function sigmoid(x: TensorLike): Tensor {
  return apply("sigmoid", [x], [(dY, _, y) => mul(dY, mul(y, sub(1, y)))]);
}

/** log(sigmoid(x)), in a form that does not underflow. Binary cross-entropy and DPO are made of it. */
export function logSigmoid(x: TensorLike): Tensor {
  return apply("logSigmoid", [x], [(dY, [input]) => mul(dY, sigmoid(mul(input, -1)))]);
}

export function relu(x: TensorLike): Tensor {
  return apply("relu", [x], [(dY, _, y) => where(gt(y, 0), dY, 0)]);
}

/** The exact GELU: x times the normal distribution's CDF at x. */
export function gelu(x: TensorLike, ...surplus: never[]): Tensor {
  checkNoMore("gelu", surplus);
  const input = tensorOf("gelu", x);
  return mul(input, apply("normalCdf", [input], [(dY) => mul(dY, apply("normalDensity", [input], []))]));
}

export function silu(x: TensorLike): Tensor {
  const input = tensorOf("silu", x);
  return mul(input, sigmoid(input));
}

/** The gradient goes to the operand that won. As in PyTorch, the two share it where they are equal. */
function shareOfWinner(dY: Tensor, larger: Operand, smaller: Operand): Tensor {
  return mul(dY, where(eq(larger, smaller), 0.5, gt(larger, smaller)));
}

export function maximum(a: Operand, b: Operand): Tensor {
  return apply("maximum", [a, b], [(dY, [p, q]) => shareOfWinner(dY, p, q), (dY, [p, q]) => shareOfWinner(dY, q, p)]);
}

export function minimum(a: Operand, b: Operand): Tensor {
  return apply("minimum", [a, b], [(dY, [p, q]) => shareOfWinner(dY, q, p), (dY, [p, q]) => shareOfWinner(dY, p, q)]);
}

/** 1 where a = b, and 0 elsewhere. A comparison has no gradient. */
export function eq(a: Operand, b: Operand): Tensor {
  return apply("eq", [a, b], []);
}

/** 1 where a > b, and 0 elsewhere. */
export function gt(a: Operand, b: Operand): Tensor {
  return apply("gt", [a, b], []);
}

/** 1 where a < b, and 0 elsewhere. */
export function lt(a: Operand, b: Operand): Tensor {
  return apply("gt", [b, a], [], "lt");
}

/** a where the condition is not 0, and b elsewhere. */
export function where(condition: TensorLike, a: Operand, b: Operand): Tensor {
  const pick = (test: Operand, ifTrue: Operand, ifFalse: Operand): Tensor =>
    apply("where", [test, ifTrue, ifFalse], []);
  return apply(
    "where",
    [condition, a, b],
    [undefined, (dY, [test]) => pick(test, dY, 0), (dY, [test]) => pick(test, 0, dY)],
  );
}

/** The same values, through which no gradient flows. */
export function detach(x: TensorLike): Tensor {
  const input = tensorOf("detach", x);
  return likeIds(input, view(input, input.shape));
}

/** x in f32, like `x.float()`. */
export function float(x: Tensor): Tensor {
  if (x.dtype === "f32") return x;
  const y = elementwise("identity", [x], x.shape, "f32");
  onBackward([y], ([dY]) => addGradient(x, () => dY));
  return y;
}

/** x broadcast to `shape`. */
export function expand(x: Tensor | number, shape: Shape): Tensor {
  if (typeof x === "number") return elementwise("identity", [x], shape, "f32");
  if (isSameShape(x.shape, shape)) return x;
  const y = elementwise("identity", [x], shape, x.dtype);
  onBackward([y], ([dY]) => addGradient(x, () => sumToShape(dY, x.shape)));
  return y;
}

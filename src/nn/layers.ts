/**
 * Layers, which are the ops that have weights. A layer takes two calls, as an `nn.Module` does. The first declares its
 * weights under the name of a scope, like `__init__`, and returns the function that traces it, like `forward`:
 *
 *   const up = linear(scope.at("up"), 64, 256);     declares "up.weight" and "up.bias"
 *   const y = up(x);                                [..., 64] → [..., 256]
 *
 * Because the weights come from the scope, LoRA, precision and sharding reach them from outside (graph/primitives.ts).
 */
import { InputError } from "../errors.ts";
import { belowOne, flag, nonNegative, parseOptions, real } from "../fields.ts";
import { isTensor, isWeight, Operands } from "../graph/operands.ts";
import * as norms from "../graph/ops/norm.ts";
import { Scope } from "../graph/scope.ts";
import { checkWholeRows, isShard } from "../graph/shards.ts";
import { rowsOf, type Shape, type Tensor, type Weight, widthOf } from "../graph/tensor.ts";
import { empty, isTracing, launch } from "../graph/trace.ts";
import { idsKernel } from "../kernels/gather/kernel.ts";
import { product } from "../util/math.ts";
import { reshape } from "./shapes.ts";
import { checkIds, checkShape, type TensorLike, tensorOf, viewAs } from "./values.ts";

export type Layer = (x: TensorLike) => Tensor;

function checkScope(op: string, scope: Scope): void {
  if (isTracing())
    throw new InputError(`${op} declares weights, so it belongs before the function that a block returns.`);
  const isNamed = scope instanceof Scope && scope.path !== "";
  new Operands(op).require(isNamed, 'a scope with a name of its own first, such as scope.at("up")', scope);
}

/** Applies an op on [rows, width] along the last dimension of any tensor. With a `width`, the op needs whole rows of it. */
function alongRows(name: string, op: (rows: Tensor) => Tensor, width?: number): Layer {
  return (given) => {
    const x = tensorOf(name, given);
    if (width !== undefined) checkWholeRows(name, x);
    new Operands(name).floats("its input", x, { width });
    const y = op(viewAs(x, [rowsOf(x), widthOf(x)]));
    // Under sequence parallelism, a linear layer gathers or scatters its rows.
    return x.shape.length === 2 ? y : reshape(y, [...x.shape.slice(0, -1), widthOf(y)]);
  };
}

/** `nn.Linear`. The weight starts normal, by default with the variance that PyTorch gives it, and the bias at zero. */
export function linear(scope: Scope, from: number, to: number, options: { bias?: boolean; std?: number } = {}): Layer {
  checkScope("linear", scope);
  const { bias, std = (3 * from) ** -0.5 } = parseOptions(
    { bias: flag.default(true), std: nonNegative.optional() },
    options,
  );
  const project = bias ? scope.biasedLinear(from, to, std) : scope.unbiasedLinear(from, to, std);
  const name = `The linear layer ${scope.path}`;
  return alongRows(name, (x) => {
    // Under tensor parallelism, a row-parallel layer is given only this rank's part of its input.
    if (!isShard(x) || widthOf(x) > from) new Operands(name).floats("its input", x, { width: from });
    return project(x);
  });
}

/** `nn.Embedding`: ids [...] → [..., width]. */
export function embedding(
  scope: Scope,
  count: number,
  width: number,
  options: { std?: number } = {},
): (ids: Tensor) => Tensor {
  checkScope("embedding", scope);
  const lookUp = scope.embedding(count, width, parseOptions({ std: nonNegative.default(1) }, options).std);
  return (ids) => {
    // A decoder's batch has its tokens as integers already, and its data has checked them.
    if (isTensor(ids) && ids.dtype === "u32") return lookUp(ids);
    checkIds(`The embedding ${scope.path}`, ids, count, `it has only ${count} rows`);
    const integers = empty("an embedding's ids", [product(ids.shape)], "u32");
    launch(idsKernel(rowsOf(ids), widthOf(ids)), { x: ids, ids: integers });
    const rows = lookUp(integers);
    return viewAs(rows, [...ids.shape, widthOf(rows)]);
  };
}

const NORM_OPTIONS = { eps: nonNegative.default(1e-5) };

/** `nn.RMSNorm` over the last dimension. graph/ops/norm.ts has the formulas of both norms. */
export function rmsNorm(scope: Scope, width: number, options: { eps?: number } = {}): Layer {
  checkScope("rmsNorm", scope);
  const [gain, { eps }] = [scope.vector("weight", width, 1), parseOptions(NORM_OPTIONS, options)];
  return alongRows(`The norm ${scope.path}`, (x) => norms.rmsNorm(x, gain, eps), widthOf(gain));
}

/** `nn.LayerNorm` over the last dimension. */
export function layerNorm(scope: Scope, width: number, options: { eps?: number } = {}): Layer {
  checkScope("layerNorm", scope);
  const [gain, bias] = [scope.vector("weight", width, 1), scope.vector("bias", width, 0)];
  const { eps } = parseOptions(NORM_OPTIONS, options);
  return alongRows(`The norm ${scope.path}`, (x) => norms.layerNorm(x, gain, bias, eps), widthOf(gain));
}

/** `nn.Dropout`. It acts only in training, and each call of it draws a mask of its own. */
export function dropout(scope: Scope, rate: number): Layer {
  const check = new Operands("dropout");
  check.require(scope instanceof Scope, "a scope first, as a layer does: dropout(scope, 0.1)(x)", scope);
  check.require(typeof rate === "number" && belowOne.safeParse(rate).success, "a rate from 0 to just under 1", rate);
  const drop = scope.dropout(rate);
  return (given) => {
    check.require(!isWeight(given), "activations, since its masks belong to samples", given);
    const x = tensorOf("dropout", given);
    // A vector has one value for each sample, and a mask belongs to a sample, so each value becomes a row.
    if (x.shape.length === 1) return reshape(drop(reshape(x, [-1, 1])), x.shape);
    return drop(x);
  };
}

/** `nn.Parameter`, under the scope's own name. It starts normal with a deviation of `std`, or else as `constant`. */
export function parameter(scope: Scope, shape: Shape, init: { std: number } | { constant: number }): Weight {
  checkScope("parameter", scope);
  checkShape("parameter", shape);
  const check = new Operands(`The parameter ${scope.path}`);
  check.require(shape.length > 0, "at least one dimension, such as [1]", shape);
  const finite = real("a finite number", Number.isFinite);
  const { std, constant } = parseOptions({ std: nonNegative.optional(), constant: finite.optional() }, init ?? {});
  check.require((std === undefined) !== (constant === undefined), "either { std } or { constant }", init);
  return scope.parameter(shape, std === undefined ? { constant: Number(constant) } : { std });
}

/**
 * The matrix product, like `torch.matmul`, on the same tuned kernels as a linear layer. For c = a · b:
 *
 *   da = dc · bᵀ        db = aᵀ · dc
 *
 * A batch of products is a grouped matmul, as a mixture of experts uses, in which all the groups have the same size.
 */
import { InputError } from "../errors.ts";
import { computeGradient, onBackward } from "../graph/autodiff.ts";
import { matmul as launchMatmul } from "../graph/ops/linear.ts";
import { rowsOf, state, type Tensor, widthOf } from "../graph/tensor.ts";
import { empty } from "../graph/trace.ts";
import { product, range } from "../util/math.ts";
import { broadcastShape, expand } from "./elementwise.ts";
import { reshape } from "./shapes.ts";
import { shapeText, type TensorLike, tensorOf } from "./values.ts";

/** [..., m, k] · [..., k, n] → [..., m, n]. The dimensions before those broadcast, and either side may be a vector. */
export function matmul(a: TensorLike, b: TensorLike): Tensor {
  const [left, right] = [tensorOf("matmul", a), tensorOf("matmul", b)];
  const refuse = (rule: string): never => {
    throw new InputError(`matmul cannot multiply ${shapeText(left)} by ${shapeText(right)}. ${rule}`);
  };
  if (left.shape.length === 0 || right.shape.length === 0) refuse("For a scalar, use mul.");
  const [k, rightRows] = [widthOf(left), right.shape.at(-2) ?? widthOf(right)];
  if (k !== rightRows) refuse(`The first has ${k} column(s), and the second has ${rightRows} row(s).`);
  if (right.shape.length === 1) return reshape(matmul(left, reshape(right, [k, 1])), left.shape.slice(0, -1));
  if (right.shape.length === 2) return multiply(left, right);
  if (left.shape.length === 1) return reshape(matmul(reshape(left, [1, k]), right), right.shape.toSpliced(-2, 1));

  const batch =
    broadcastShape([left.shape.slice(0, -2), right.shape.slice(0, -2)]) ??
    refuse("The dimensions before the last two must broadcast.");
  const [lefts, rights] = [left, right].map((x) => expand(x, [...batch, ...x.shape.slice(-2)]));
  return multiply(lefts, rights, product(batch));
}

function multiply(a: Tensor, b: Tensor, groups?: number): Tensor {
  const [m, k, n] = [rowsOf(a), widthOf(a), widthOf(b)];
  const offsets = groups === undefined ? undefined : evenOffsets(m, groups);
  const batch = { groups, hasEvenGroups: true };
  const c = empty("a matrix product", a.shape.with(-1, n), a.dtype === b.dtype ? a.dtype : "f32");
  launchMatmul({ layout: "nn", m, n, k, ...batch }, a, b, c, offsets);
  onBackward([c], ([dC]) => {
    computeGradient(a, "a matmul's gradient", (dA) => {
      launchMatmul({ layout: "nt", m, n: k, k: n, ...batch }, dC, b, dA, offsets);
    });
    computeGradient(b, "a matmul's gradient", (dB) => {
      launchMatmul({ layout: "tn", m: k, n, k: m, ...batch }, a, dC, dB, offsets);
    });
  });
  return c;
}

/** The row at which each group starts, and then the end of the last. */
function evenOffsets(rows: number, groups: number): Tensor {
  const starts = (): Uint32Array => Uint32Array.from(range(groups + 1), (group) => (group * rows) / groups);
  return state("the offsets of a batch's matrices", [groups + 1], "u32", starts);
}

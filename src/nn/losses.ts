/**
 * The usual losses. They are made of the other ops, as a loss of your own would be. A language model's built-in loss is
 * another, which never holds all its logits: see graph/ops/vocabulary.ts.
 */
import { InputError } from "../errors.ts";
import { type Tensor, widthOf } from "../graph/tensor.ts";
import { neg, pow, sub } from "./elementwise.ts";
import { logSoftmax, mean } from "./reductions.ts";
import { gather, reshape } from "./shapes.ts";
import { checkIds, checkNoMore, isSameShape, shapeText, type TensorLike, tensorOf } from "./values.ts";

function logProbsFor(op: string, given: TensorLike, ids: Tensor): Tensor {
  const logits = tensorOf(op, given);
  checkIds(op, ids, widthOf(logits), `the logits ${shapeText(logits)} have only ${widthOf(logits)} classes`);
  if (logits.shape.length === 0 || !isSameShape(logits.shape.slice(0, -1), ids.shape)) {
    throw new InputError(
      `${op} cannot match the logits ${shapeText(logits)} with the ids ${shapeText(ids)}. ` +
        "The logits must have the ids' shape, and then one more dimension for the classes.",
    );
  }
  return reshape(gather(logSoftmax(logits), -1, reshape(ids, [...ids.shape, 1])), ids.shape);
}

/** The log-probability that the logits [..., classes] give to each of the ids [...]. */
export function logProbs(logits: TensorLike, ids: Tensor): Tensor {
  return logProbsFor("logProbs", logits, ids);
}

/** The mean cross-entropy, like `F.cross_entropy`, except that the classes are always the last dimension. */
export function crossEntropy(logits: TensorLike, targets: Tensor, ...surplus: never[]): Tensor {
  checkNoMore("crossEntropy", surplus);
  return neg(mean(logProbsFor("crossEntropy", logits, targets)));
}

/** The mean squared error. It does not broadcast, since [n, 1] against [n] would silently compare every pair. */
export function mseLoss(prediction: TensorLike, target: TensorLike, ...surplus: never[]): Tensor {
  checkNoMore("mseLoss", surplus);
  const [a, b] = [tensorOf("mseLoss", prediction), tensorOf("mseLoss", target)];
  if (!isSameShape(a.shape, b.shape)) {
    throw new InputError(`mseLoss cannot compare ${shapeText(a)} with ${shapeText(b)}. Give both one shape.`);
  }
  return mean(pow(sub(a, b), 2));
}

/** What a model of tokens gives to `predict` and to a loss of the user's: logits, log-probabilities and hidden states. */
import type { Batch } from "../data/batch.ts";
import { type Numbers, readValues, type SampleArrays } from "../data/samples.ts";
import { InputError } from "../errors.ts";
import { type Shape, type Tensor, widthOf } from "../graph/tensor.ts";
import type { Activations, BatchShape } from "../models/architecture.ts";
import { tokenInput } from "../models/inputs.ts";
import type { LanguageHead } from "../models/transformer.ts";
import { expand, neg } from "../nn/elementwise.ts";
import { concat, reshape, slice } from "../nn/shapes.ts";
import type { PredictionPass } from "./task.ts";

/** The logits as [...sizes, vocab], where `sizes` is the shape of the tokens. */
export function logitsAs(head: LanguageHead, activations: Activations, sizes: Shape): Tensor {
  return reshape(concat(head.predict(activations), -1), [...sizes, -1]);
}

/** The log-probability of each position's target. The logits are never all in memory. */
export function targetLogProbs(head: LanguageHead, activations: Activations, shape: BatchShape, sizes: Shape): Tensor {
  return neg(reshape(head.crossEntropy(activations, { ids: tokenInput(shape, "targets") }), sizes));
}

/** The log-probability of each token, given those before it. A sequence's first token has none before it, and gets 0. */
export function nextTokenLogProbs(
  head: LanguageHead,
  activations: Activations,
  shape: BatchShape,
  sizes: Shape,
): Tensor {
  const ofNextToken = targetLogProbs(head, activations, shape, sizes);
  return slice(concat([expand(0, sizes.with(-1, 1)), ofNextToken], -1), -1, 0, -1);
}

/** One sequence's residual stream after the embedding and after each layer: [1, layers + 1, length, hidden]. */
export function hiddenStates(streams: readonly Tensor[]): Tensor {
  return reshape(concat(streams), [1, streams.length, -1, widthOf(streams[0])]);
}

/** Checks that `given` has just these lists of sequences, and reads them. A lone sequence is a list of one. */
export function readSequences(given: SampleArrays, names: readonly string[], vocab: number): Float32Array[][] {
  if (String(Object.keys(given ?? {}).toSorted()) !== String(names.toSorted())) {
    throw new InputError(
      `This model predicts from { ${names.join(", ")} }: token ids, as one sequence or a list of them.`,
    );
  }
  const lists = names.map((name) => {
    const value = given[name];
    const sequences: Numbers[] = Array.isArray(value) && typeof value[0] === "object" ? value : [value];
    return sequences.map((ids) => readValues(`The batch has "${name}"`, { shape: [], limit: vocab }, ids));
  });
  if (lists.every(({ length }) => length === lists[0].length)) return lists;
  throw new InputError(`The batch must have as many sequences of ${names.join(" as of ")}.`);
}

export function longest(sequences: readonly Float32Array[]): number {
  return sequences.reduce((most, { length }) => Math.max(most, length), 0);
}

/** One sequence at a time, since its logits alone may fill a buffer. */
export function passOfOne(batch: Batch, length: number, sideLength = 0): PredictionPass {
  return { batch, sequences: 1, length, sideLength, samples: 1 };
}

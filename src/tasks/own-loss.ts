/**
 * A loss of the user's own. Any scalar can be one, and training on it is PyTorch's `loss.backward()`. On a model of the
 * user's it is part of that model's task (own-model.ts). On a language model it replaces the cross-entropy, and the
 * recipe names it as `model.loss`. That model keeps its family, so it generates and exports as any other does.
 */
import { collate } from "../data/batch.ts";
import type { Inputs } from "../data/samples.ts";
import { didYouMean, InputError } from "../errors.ts";
import { addGradient, onBackward } from "../graph/autodiff.ts";
import { asObjective } from "../graph/objective.ts";
import { isTensor, Operands } from "../graph/operands.ts";
import type { Scope } from "../graph/scope.ts";
import { checkWhole } from "../graph/shards.ts";
import { type Shape, type Tensor, widthOf } from "../graph/tensor.ts";
import { input } from "../graph/trace.ts";
import type { BatchShape } from "../models/architecture.ts";
import type { CausalBatch } from "../models/decoder/attention.ts";
import type { CausalConfig } from "../models/decoder/config.ts";
import type { LanguageHead } from "../models/transformer.ts";
import { div, expand, mul } from "../nn/elementwise.ts";
import { product, range } from "../util/math.ts";
import { type DataLoader, inputTensors, namedTensors, openOwnData, type Tensors } from "./own-data.ts";
import type { DataRequest, Task, TrainingData } from "./task.ts";
import { logitsAs, nextTokenLogProbs } from "./token-outputs.ts";
import { chooseTokenizer, NO_TOKENIZER } from "./tokens.ts";

/**
 * Starts the backward pass from `loss`, a mean over the micro-batch's samples. Its gradient is seeded with the
 * micro-batch's share of the global batch, so the gradients of all micro-batches and replicas add up to that of the mean.
 */
export function trainOn(scope: Scope, loss: Tensor, { sequences, globalSequences }: BatchShape): void {
  const isScalar = isTensor(loss) && loss.dtype !== "u32" && product(loss.shape) === 1;
  new Operands("Training").require(isScalar, "the loss to be one number, such as mean(...) gives", loss);
  checkWhole("The loss", loss);
  const share = sequences / globalSequences;
  onBackward([], () => addGradient(loss, () => expand(share, loss.shape)));
  // The metric is a sum over the batch's samples. "targetWeight" is 1 / their number.
  scope.report("loss", asObjective(div(mul(loss, share), input("targetWeight", [1], "f32"))));
}

export interface LanguageLoss {
  /** The shape of one sample's tokens. The last dimension is a sequence, so [2, 64] is two sequences of 64. */
  tokens: Shape;
  inputs: Inputs;
  loss(tensors: Tensors): Tensor;
  data: DataLoader<CausalConfig>;
}

/** The losses that `defineLoss` has added, by name. */
export const LANGUAGE_LOSSES = new Map<string, LanguageLoss>();

type DecoderTask = Task<CausalConfig, CausalBatch, LanguageHead>;

/** The loss is looked up only to train or evaluate, so a model that was trained on it generates without its code. */
export function withOwnLoss(task: DecoderTask, name: string): DecoderTask {
  return {
    ...task,
    data: { fields: task.data.fields, open: (request) => open(lossNamed(name), request) },
    loss(head, activations, { shape }) {
      const { tokens, inputs, loss } = lossNamed(name);
      const sizes = [shape.sequences, ...tokens];
      const tensors = namedTensors(
        {},
        {
          ...inputTensors({ ...inputs, tokens: { shape: tokens, limit: head.vocab } }, shape.sequences),
          logProbs: once(() => nextTokenLogProbs(head, activations, shape, sizes)),
          logits: once(() => logitsAs(head, activations, sizes)),
        },
      );
      trainOn(head.scope, loss(tensors), shape);
    },
    lossUnit: "",
    metrics: undefined,
  };
}

function once(make: () => Tensor): () => Tensor {
  let made: Tensor | undefined;
  return () => (made ??= make());
}

function lossNamed(name: string): LanguageLoss {
  const found = LANGUAGE_LOSSES.get(name);
  if (found) return found;
  const hint = LANGUAGE_LOSSES.size > 0 ? `${didYouMean(name, [...LANGUAGE_LOSSES.keys()])} ` : "";
  const advice = `${hint}Call defineLoss first. If the run has any plugin, the loss must be in one too.`;
  throw new InputError(`The loss "${name}" is not defined. ${advice}`, "model.loss");
}

/** A sample is one row of the batch, with its sequences packed as documents, so that they stay on one rank. */
async function open(own: LanguageLoss, request: DataRequest<CausalConfig>): Promise<TrainingData> {
  const { model, data, isGiven } = request;
  const unused = ["packing", "columns"].find((field) => data[field]);
  if (unused)
    throw new InputError(`data.${unused} does not apply to model.loss=${model.loss}. Leave it out.`, `data.${unused}`);
  const [seqLength, length] = [product(own.tokens), widthOf({ shape: own.tokens })];
  if (isGiven("data.seqLength") && data.seqLength !== seqLength) {
    const message = `data.seqLength is ${data.seqLength}, but a sample of the loss "${model.loss}" has ${seqLength} tokens. Leave it out.`;
    throw new InputError(message, "data.seqLength");
  }
  const tokenizer = await chooseTokenizer(request);
  const vocab = isGiven("model.vocab") ? model.vocab : (tokenizer?.vocab ?? model.vocab);
  const starts = range(seqLength / length).map((sequence) => sequence * length);
  const inputs = { ...own.inputs, tokens: { shape: own.tokens, limit: vocab } };
  const opened = await openOwnData(request, inputs, own.data, ({ tokens }) => {
    const rows = range(data.globalBatch).map((row) => tokens.subarray(row * seqLength, (row + 1) * seqLength));
    return collate(
      rows.map((ids) => ({ ids, labels: ids, starts })),
      data.globalBatch,
      seqLength,
    ).fields;
  });
  const settled = {
    model: { vocab, context: Math.max(model.context, length) },
    data: { ...opened.settled.data, seqLength, tokenizer: tokenizer?.name ?? NO_TOKENIZER },
  };
  return { ...opened, tokenizer, settled };
}

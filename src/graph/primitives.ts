/**
 * Primitives are the building blocks of a model that something outside the model may want to change: its linear layers,
 * its attention, its embedding and so on. The plain ones in this file are the case of one device. Each kind of
 * parallelism, LoRA and the KV cache is a wrapper, which takes primitives and returns others that override a few:
 *
 *   withTensorParallelism   cuts each linear layer, and adds collectives     parallel/tensor.ts
 *   withContextParallelism  replaces attention with one across ranks         parallel/context/
 *   withLora                adds a low-rank term to linear layers            train/lora/wrap.ts
 *   withDropout             gives dropout its masks, in training             train/dropout.ts
 *   withKvCache             makes attention keep its keys and values         train/inference/decoding-programs.ts
 *
 * So a model is written once, as code for one device, and the techniques combine by nesting. In PyTorch,
 * `parallelize_module` and PEFT's `get_peft_model` do the same by changing a model's modules after it is built.
 *
 * Most primitives work in two stages, as an `nn.Module` does. The first call declares the weights, like `__init__`, and
 * returns a function that traces the computation, like `forward`. Models reach them through scope.ts.
 */
import { ceilDiv, evenPart, range } from "../util/math.ts";
import type { MetricAccumulator } from "./metric-accumulator.ts";
import { type AttentionInputs, attention } from "./ops/attention.ts";
import { linear, type Quantizer } from "./ops/linear.ts";
import { balanceLoss, type Experts, mixExperts, type Routing } from "./ops/moe.ts";
import {
  crossEntropy,
  embedding,
  type LogitTerm,
  type Targets,
  type VocabularyBlock,
  type VocabularyShare,
  wholeLogits,
} from "./ops/vocabulary.ts";
import { bytesOf, rowsOf, type Tensor, type Weight, widthOf } from "./tensor.ts";
import { partOf, type WeightSpec, type Weights } from "./weights.ts";

/** The output projection, from hidden states to a logit for each token of the vocabulary. */
export interface Head {
  vocab: number;
  /** Each row's cross-entropy. With `targets.weight`, the backward pass starts from it. */
  loss(x: Tensor, targets: Targets, share?: VocabularyShare): Tensor;
  /** The logits, as one tensor for each block of the vocabulary. See ops/vocabulary.ts. */
  logits(x: Tensor): Tensor[];
}

export interface HeadExtras {
  bias?: WeightSpec;
  /** A second term of the logits, which is this matrix times `input(x)`. LoRA's adapter on the head is one. */
  more?: { spec: WeightSpec; input(x: Tensor): Tensor };
}

/** A mixture of experts, which sends each row of x to the experts that `route` picks. See ops/moe.ts. */
export type Mixture = (x: Tensor, route: (x: Tensor) => Routing) => Tensor;

export interface Primitives {
  /** A weight that an op uses directly, such as a norm's gain or the biases of a stack of projections. */
  weight(stack: readonly WeightSpec[]): Weight;
  /** Several projections of one input, such as Q, K and V, as one matmul whose outputs lie side by side. */
  linear(stack: readonly WeightSpec[]): (x: Tensor) => Tensor;
  /** Like `linear`, with a stack for each expert. */
  expertLinear(stacks: readonly (readonly WeightSpec[])[]): Experts;
  /** A mixture of `count` experts. `build` makes those with the given ids, which may be only this rank's. */
  mixture(count: number, build: (ids: readonly number[]) => Experts): Mixture;
  /** The auxiliary loss that keeps the experts' loads even. See ops/moe.ts. */
  balanceLoss(routing: Routing, loads: Tensor, weight: number): Tensor;
  embedding(spec: WeightSpec): (ids: Tensor) => Tensor;
  head(spec: WeightSpec, extras?: HeadExtras): Head;
  attention(name: string): (inputs: AttentionInputs) => Tensor;
  /** The plain dropout does nothing, as in inference. train/dropout.ts has the one that training uses. */
  dropout(name: string, rate: number): (x: Tensor) => Tensor;
  /**
   * Takes a tensor from outside a tensor-parallel block into it, for an op other than a linear layer to use there. Each
   * rank then finds only a part of its gradient, so those parts are summed.
   */
  enterBlock(x: Tensor): Tensor;
  /**
   * Under sequence parallelism, a rank's residual stream holds only some of its batch's tokens. Given a row for each of
   * those, this gathers a row for every token of the batch. It has no gradient.
   */
  wholeBatch(rows: Tensor): Tensor;
  /**
   * Under context parallelism, a rank's batch holds only a part of each sequence. Given a row for each of the batch's
   * tokens, this gathers a row for every token of the whole sequences. It has no gradient.
   */
  wholeSequences(rows: Tensor, sequences: number): Tensor;
  /** Adds the rows of `values` to the step's metric of that name. See metric-accumulator.ts. */
  report(name: string, values: Tensor): void;
}

/**
 * The size limit for a block of the vocabulary, which is WebGPU's default limit on a binding. The device's own limit is
 * not used, so that every device does the same sums.
 */
const MAX_BLOCK_BYTES = 2 ** 27;
/** However narrow the model, a block's logits for one chunk of rows must be small enough to bind too. */
const MAX_BLOCK_IDS = 2 ** 18;

/** `quantizerOf` is given the first weight of each linear layer, and returns a quantizer if the layer runs in fp8. */
export function plainPrimitives(
  weights: Weights,
  metrics: MetricAccumulator,
  quantizerOf?: (spec: WeightSpec) => Quantizer | undefined,
): Primitives {
  const project = (stacks: readonly (readonly WeightSpec[])[]): ((x: Tensor, offsets?: Tensor) => Tensor) => {
    const weight = weights.declare(stacks.map((stack) => stack.map((spec) => ({ ...spec, isLinear: true }))));
    const quantize = quantizerOf?.(stacks[0][0]);
    return (x, offsets) => linear(x, weight, offsets, quantize);
  };
  return {
    weight: (stack) => weights.declare([stack]),
    linear: (stack) => project([stack]),
    expertLinear: project,
    mixture(count, build) {
      const experts = build(range(count));
      return (x, route) => mixExperts(x, route(x), experts);
    },
    balanceLoss,
    embedding(spec) {
      const blocks = vocabularyBlocks(weights, spec);
      return (ids) => embedding(ids, blocks, spec.paddingId);
    },
    head(spec, { bias, more } = {}) {
      const blocks = vocabularyBlocks(weights, spec).map((block): VocabularyBlock => {
        const columns = { start: block.firstId, count: rowsOf(block.weight) };
        return { ...block, bias: bias && weights.declare([[{ ...bias, columns }]]) };
      });
      const moreBlocks = more ? vocabularyBlocks(weights, more.spec, widthOf(spec)) : [];
      const termsOf = (x: Tensor): LogitTerm[] => [
        { x, blocks },
        ...(more ? [{ x: more.input(x), blocks: moreBlocks }] : []),
      ];
      return {
        vocab: rowsOf(spec),
        loss: (x, targets, share) => crossEntropy(termsOf(x), targets, { share }),
        logits(x) {
          const terms = termsOf(x);
          return blocks.map((_, part) => wholeLogits(terms, part));
        },
      };
    },
    attention: () => attention,
    dropout: () => (x) => x,
    enterBlock: (x) => x,
    wholeBatch: (rows) => rows,
    wholeSequences: (rows) => rows,
    report: (name, values) => metrics.add(name, values),
  };
}

/**
 * Declares a [vocab, width] matrix as blocks of rows that are each small enough to bind. Passing another matrix's
 * `width` cuts this one at the same rows as that one.
 */
function vocabularyBlocks(weights: Weights, spec: WeightSpec, width = widthOf(spec)): VocabularyBlock[] {
  const { rows } = partOf(spec);
  const rowsThatFit = Math.floor(MAX_BLOCK_BYTES / bytesOf({ shape: [width] }));
  const size = Math.max(1, Math.min(MAX_BLOCK_IDS, rowsThatFit));
  // Every rank gets as many blocks as the one with the most ids needs.
  const blocks = ceilDiv(ceilDiv(rowsOf(spec), spec.shards ?? 1), size);
  return range(blocks).map((block) => {
    const { start, count } = evenPart(rows.count, blocks, block);
    const part = { start: rows.start + start, count };
    return { firstId: part.start, weight: weights.declare([[{ ...spec, rows: part }]]) };
  });
}

/** The config fields and building blocks that all our transformers share, whatever they read and predict. */

import { z } from "zod";
import { InputError } from "../errors.ts";
import { belowOne, oneOf, positive, whole, withRole } from "../fields.ts";
import { swiglu } from "../graph/ops/activation.ts";
import { layerNorm, rmsNorm } from "../graph/ops/norm.ts";
import type { Targets } from "../graph/ops/vocabulary.ts";
import type { Head } from "../graph/primitives.ts";
import type { Scope } from "../graph/scope.ts";
import type { Tensor } from "../graph/tensor.ts";
import { MAX_HEAD_DIM } from "../kernels/attention/spec.ts";
import type { Activations, ModelHead } from "./architecture.ts";

export const transformerFields = z.object({
  layers: whole(1, 1024).default(4),
  /** The width of the residual stream, the vector that each token carries from layer to layer. */
  hidden: whole(1, 2 ** 20).default(64),
  heads: whole(1, 4096).default(4),
  /** The number of key and value heads. Fewer than `heads`, which is the default, gives grouped-query attention. */
  kvHeads: whole(1, 4096).optional(),
  headDim: whole(1).optional(),
  /** The inner width of the feed-forward block. */
  ffn: whole(1, 2 ** 22).default(128),
  /** The standard deviation of the initial weights. */
  initStd: withRole("choice", positive.default(0.02)),
  /** In training, the share of the embeddings and of each block's result that dropout zeroes. */
  dropout: withRole("choice", belowOne.optional()),
  /** In training, the share of attention's probabilities that dropout zeroes. The trainer applies it from outside. */
  attentionDropout: withRole("choice", belowOne.optional()),
  attention: withRole("means", oneOf("flash", "unfused").default("flash")),
});

type TransformerFields = z.infer<typeof transformerFields>;

type HeadFields = Pick<TransformerFields, "hidden" | "heads" | "kvHeads" | "headDim">;

/**
 * Fills in the number of key and value heads and the size of a head, and checks that the attention kernels take them.
 */
export function completeHeads(fields: HeadFields): { kvHeads: number; headDim: number } {
  const { hidden, heads, kvHeads = heads, headDim = hidden / heads } = fields;
  if (heads % kvHeads !== 0) {
    throw new InputError(`model.kvHeads (${kvHeads}) must divide model.heads (${heads}). Change one of them.`);
  }
  if (headDim % 4 !== 0 || headDim > MAX_HEAD_DIM) {
    const origin = fields.headDim
      ? "model.headDim"
      : `The head size, model.hidden / model.heads = ${hidden} / ${heads},`;
    throw new InputError(
      `${origin} is ${Number(headDim.toFixed(2))}, but must be a multiple of 4, up to ${MAX_HEAD_DIM}. Set model.headDim to one.`,
    );
  }
  return { kvHeads, headDim };
}

/**
 * Projects to queries, keys and values in one matmul: [tokens, hidden] → [tokens, (heads + 2 · kvHeads) · headDim].
 *
 * In grouped-query attention (GQA), heads / kvHeads query heads share each key and value head. That shrinks the KV
 * cache, which is what limits generation, at little cost in quality.
 * Ainslie et al. 2023, "GQA: Training Generalized Multi-Query Transformer Models from Multi-Head Checkpoints",
 * arXiv:2305.13245.
 */
export function qkvProjection(
  scope: Scope,
  config: Required<HeadFields> & Pick<TransformerFields, "initStd">,
  bias = false,
): (x: Tensor) => Tensor {
  const { hidden, heads, kvHeads, headDim, initStd } = config;
  const to = { q_proj: heads * headDim, k_proj: kvHeads * headDim, v_proj: kvHeads * headDim };
  return scope.linear({ from: hidden, to, std: initStd, bias });
}

/**
 * Llama's feed-forward block, SwiGLU: down(silu(gate(x)) · up(x)). `outStd` is the initial scale of `down`, and
 * `gate` may be another gated unit.
 *
 *   [tokens, hidden] → [tokens, 2 · ffn] → [tokens, ffn] → [tokens, hidden]
 *
 * Shazeer 2020, "GLU Variants Improve Transformer", arXiv:2002.05202.
 */
export function gatedMlp(
  scope: Scope,
  { hidden, ffn, initStd }: Pick<TransformerFields, "hidden" | "ffn" | "initStd">,
  { outStd = initStd, bias = false, gate = swiglu } = {},
): (x: Tensor) => Tensor {
  const expand = scope.linear({ from: hidden, to: { gate_proj: ffn, up_proj: ffn }, std: initStd, bias });
  const contract = scope.linear({ from: ffn, to: { down_proj: hidden }, std: outStd, bias });
  return (x) => contract(gate(expand(x)));
}

/**
 * Each of these activations is x · Φ(x) for some S-shaped or step function Φ. This maps a recipe's name to that of Φ.
 */
export const ACTIVATIONS = { gelu: "erf", "gelu-tanh": "tanh", silu: "logistic", relu: "step" } as const;

/**
 * RMSNorm divides each row by its root mean square, and multiplies it by a learned gain, which this declares at
 * `scope`.
 * Zhang and Sennrich 2019, "Root Mean Square Layer Normalization", arXiv:1910.07467.
 */
export function rmsNormAt(scope: Scope, width: number, eps: number): (x: Tensor) => Tensor {
  const gain = scope.vector("weight", width, 1);
  return (x) => rmsNorm(x, gain, eps);
}

/** LayerNorm also subtracts each row's mean and adds a bias. A zero-centred one stores its gain minus 1. */
export function layerNormAt(scope: Scope, width: number, eps: number, isZeroCentred = false): (x: Tensor) => Tensor {
  const [gain, bias] = [scope.vector("weight", width, isZeroCentred ? 0 : 1), scope.vector("bias", width, 0)];
  return (x) => layerNorm(x, gain, bias, eps, isZeroCentred);
}

/** The head of a model that predicts tokens. Its predictions are the logits, [tokens, vocab]. */
export interface LanguageHead extends ModelHead {
  vocab: number;
  /**
   * Each token's cross-entropy against its target, which with `targets.weight` starts the backward pass. The head offers this because it is
   * fused with the projection: the logits are often a step's largest tensor, and this way they are never all in memory.
   */
  crossEntropy(activations: Activations, targets: Targets): Tensor;
}

/** `features` gives the [tokens, hidden] that the `projection` to the vocabulary reads, usually after a final norm. */
export function languageHead(scope: Scope, projection: Head, features: (x: Activations) => Tensor): LanguageHead {
  return {
    scope,
    vocab: projection.vocab,
    predict: (activations) => projection.logits(features(activations)),
    crossEntropy: (activations, targets) => projection.loss(features(activations), targets),
  };
}

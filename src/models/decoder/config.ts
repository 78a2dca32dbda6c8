/** The recipe's `model` fields for a decoder, beyond those of every transformer. */
import type { z } from "zod";
import { InputError } from "../../errors.ts";
import { flag, oneOf, positive, text, whole, withRole } from "../../fields.ts";
import { completeHeads, transformerFields } from "../transformer.ts";

export const decoderFields = transformerFields.extend({
  vocab: whole(2, 2 ** 24).default(256),
  /** The longest sequence that the model has been trained for. Generation stays within it. */
  context: withRole("reach", whole(1).optional()),
  /** Weight tying: the embedding matrix also serves as the projection to logits. */
  tieEmbeddings: flag.default(false),
  norm: oneOf("rmsnorm", "layernorm", "layernorm-zero-centred").default("rmsnorm"),
  normEps: positive.default(1e-5),
  /** The base of RoPE's frequencies. A larger one makes the slowest rotations slower, which suits long contexts. */
  ropeTheta: positive.default(10_000),
  /**
   * Stretches RoPE to a longer context. "linear" slows all rotations by `ropeFactor`, and the others only the slow ones.
   */
  ropeScaling: oneOf("none", "linear", "llama3", "yarn").default("none"),
  ropeFactor: positive.default(1),
  ropeOriginalContext: whole(1).default(8192),
  ropeLowFreqFactor: positive.default(1),
  /** The default is Llama 3's 4, or YaRN's 32. */
  ropeHighFreqFactor: positive.optional(),
  /** What YaRN multiplies queries and keys by, if not its own 1 + 0.1 · ln(ropeFactor). */
  ropeAttentionFactor: positive.optional(),
  qkvBias: flag.default(false),
  /** A token attends to at most this many positions, its own included. Zero is no limit. */
  slidingWindow: whole(0).default(0),
  /** QK-norm: an RMSNorm on each head's queries and keys. It bounds the scores, so higher learning rates are stable. */
  qkNorm: flag.optional(),
  /** Starts each block's last projection at zero, so that every layer begins as the identity. */
  zeroInit: withRole("choice", flag.optional()),
  /** The standard deviation of the initial embeddings, if it is not `initStd`. */
  embeddingStd: withRole("choice", positive.optional()),
  /** The name of a loss from `defineLoss`, to train on instead of the cross-entropy. */
  loss: withRole("choice", text("the name of a loss from defineLoss").optional()),
});

type DecoderFields = z.infer<typeof decoderFields>;

export type DecoderConfig = DecoderFields & { type: string } & Record<
    "kvHeads" | "headDim" | "context" | "ropeHighFreqFactor",
    number
  >;

/** What causal language modelling needs to know of any decoder, whether or not it is built like Llama. */
export type CausalConfig = Pick<DecoderConfig, "type" | "layers" | "vocab" | "context" | "loss"> & {
  slidingWindow?: number;
};

export function completeDecoder<Fields extends DecoderFields & { type: string }>(
  fields: Fields,
  seqLength: number,
): Fields & DecoderConfig {
  const ropeHighFreqFactor = fields.ropeHighFreqFactor ?? (fields.ropeScaling === "yarn" ? 32 : 4);
  checkRopeScaling(fields, ropeHighFreqFactor);
  const context = Math.max(fields.context ?? 0, seqLength);
  // A model's config does not mention QK-norm if it has none, and "false" must compare equal to that.
  return {
    ...fields,
    ...completeHeads(fields),
    context,
    ropeHighFreqFactor,
    ...(fields.qkNorm === false && { qkNorm: undefined }),
  };
}

function checkRopeScaling(fields: DecoderFields, high: number): void {
  const { ropeScaling, ropeFactor, ropeLowFreqFactor: low } = fields;
  if (ropeScaling === "none" && ropeFactor !== 1) {
    throw new InputError(
      `model.ropeFactor (${ropeFactor}) does nothing alone. Set model.ropeScaling to linear, llama3 or yarn.`,
    );
  }
  if (ropeScaling !== "yarn" && fields.ropeAttentionFactor !== undefined) {
    throw new InputError("model.ropeAttentionFactor does nothing without model.ropeScaling=yarn. Leave it out.");
  }
  if (high <= low) {
    throw new InputError(`model.ropeHighFreqFactor (${high}) must exceed model.ropeLowFreqFactor (${low}). Raise it.`);
  }
}

/**
 * The initial scale of a projection that writes to the residual stream. The stream sums 2 · layers of these, so as in
 * GPT-2 they start smaller, and the stream's variance does not grow with depth.
 */
export function residualStd({
  initStd,
  layers,
  zeroInit,
}: Pick<DecoderConfig, "initStd" | "layers" | "zeroInit">): number {
  return zeroInit ? 0 : initStd / Math.sqrt(2 * layers);
}

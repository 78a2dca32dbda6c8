/** The recipe's `model` fields for BERT, which has no grouped-query attention. */
import type { z } from "zod";
import { InputError } from "../../errors.ts";
import { flag, oneOf, positive, whole } from "../../fields.ts";
import { completeHeads, transformerFields } from "../transformer.ts";

export const bertFields = transformerFields.omit({ kvHeads: true }).extend({
  type: oneOf("bert"),
  vocab: whole(2, 2 ** 24).default(256),
  /** The number of learned position embeddings, which limits the length of a sequence. */
  maxPositions: whole(1, 2 ** 20).optional(),
  tokenTypes: whole(1, 1024).default(2),
  /** Looking this token up gives its embedding no gradient, as with PyTorch's `padding_idx`. */
  paddingId: whole(0).default(0),
  activation: oneOf("gelu", "gelu-tanh", "relu").default("gelu"),
  normEps: positive.default(1e-12),
  tieEmbeddings: flag.default(true),
});

export type BertConfig = z.infer<typeof bertFields> & { headDim: number; maxPositions: number };

const USUAL_POSITIONS = 512;

export function completeBert(given: Record<string, unknown>, seqLength: number): BertConfig {
  const fields = bertFields.parse(given);
  const { maxPositions = Math.max(USUAL_POSITIONS, seqLength) } = fields;
  if (seqLength > maxPositions) {
    const message = `data.seqLength is ${seqLength}, but this BERT has a vector for only ${maxPositions} positions. Lower it.`;
    throw new InputError(message, "data.seqLength");
  }
  return { ...fields, maxPositions, headDim: completeHeads(fields).headDim };
}

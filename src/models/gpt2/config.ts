/** The recipe's `model` fields for GPT-2. */
import type { z } from "zod";
import { InputError } from "../../errors.ts";
import { flag, oneOf, whole } from "../../fields.ts";
import { decoderFields } from "../decoder/config.ts";
import { completeHeads, transformerFields } from "../transformer.ts";

export const gpt2Fields = transformerFields.omit({ kvHeads: true, headDim: true }).extend({
  ...decoderFields.pick({ vocab: true, normEps: true, zeroInit: true, loss: true }).shape,
  type: oneOf("gpt2"),
  /** The number of learned position vectors, which limits the length of a sequence. The default is `data.seqLength`. */
  context: whole(1, 2 ** 20).optional(),
  activation: oneOf("gelu-tanh", "gelu", "relu").default("gelu-tanh"),
  tieEmbeddings: flag.default(true),
});

export type Gpt2Config = z.infer<typeof gpt2Fields> & { context: number };

export function completeGpt2(given: Record<string, unknown>, seqLength: number): Gpt2Config {
  const fields = gpt2Fields.parse(given);
  const { hidden, heads, context = seqLength } = fields;
  if (hidden % (4 * heads) !== 0) {
    throw new InputError(
      `GPT-2's head size, model.hidden / model.heads = ${hidden} / ${heads}, must be a multiple of 4.`,
    );
  }
  completeHeads(fields);
  if (seqLength > context) {
    const message = `data.seqLength is ${seqLength}, but this GPT-2 has a vector for only ${context} positions. Lower it.`;
    throw new InputError(message, "data.seqLength");
  }
  return { ...fields, context };
}

import type { z } from "zod";
import { flag, oneOf, positive, whole } from "../../fields.ts";
import { completeHeads, transformerFields } from "../transformer.ts";

export const decoderFields = transformerFields.extend({
  vocab: whole(2, 2 ** 24).default(256),
  context: whole(1).optional(),
  tieEmbeddings: flag.default(false),
  norm: oneOf("rmsnorm", "layernorm", "layernorm-zero-centred").default("rmsnorm"),
  normEps: positive.default(1e-5),
  ropeTheta: positive.default(10_000),
});

type DecoderFields = z.infer<typeof decoderFields>;

export type DecoderConfig = Required<DecoderFields> & { type: string };

export function completeDecoder<Fields extends DecoderFields & { type: string }>(
  fields: Fields,
  seqLength: number,
): Fields & DecoderConfig {
  return { ...fields, ...completeHeads(fields), context: Math.max(fields.context ?? 0, seqLength) };
}

/** Projections that write to the residual stream start smaller, so that its variance does not grow with depth. */
export function residualStd({ initStd, layers }: DecoderConfig): number {
  return initStd / Math.sqrt(2 * layers);
}

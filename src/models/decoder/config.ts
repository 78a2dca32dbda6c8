import { z } from "zod";
import { InputError } from "../../errors.ts";
import { flag, oneOf, positive, whole } from "../../fields.ts";

export const decoderFields = z.object({
  layers: whole(1, 1024).default(4),
  hidden: whole(1, 2 ** 20).default(64),
  heads: whole(1, 4096).default(4),
  kvHeads: whole(1, 4096).optional(),
  headDim: whole(1).optional(),
  ffn: whole(1, 2 ** 22).default(128),
  vocab: whole(2, 2 ** 24).default(256),
  context: whole(1).optional(),
  tieEmbeddings: flag.default(false),
  norm: oneOf("rmsnorm", "layernorm", "layernorm-zero-centred").default("rmsnorm"),
  normEps: positive.default(1e-5),
  ropeTheta: positive.default(10_000),
  initStd: positive.default(0.02),
  attention: oneOf("flash", "unfused").default("flash"),
});

type DecoderFields = z.infer<typeof decoderFields>;

export type DecoderConfig = Required<DecoderFields> & { type: string };

export function completeDecoder<Fields extends DecoderFields & { type: string }>(
  fields: Fields,
  seqLength: number,
): Fields & DecoderConfig {
  const { hidden, heads, kvHeads = heads, headDim = hidden / heads, context = seqLength } = fields;
  if (heads % kvHeads !== 0) {
    throw new InputError(`model.kvHeads (${kvHeads}) must divide model.heads (${heads}). Change one of them.`);
  }
  if (headDim % 4 !== 0 || headDim > 128) {
    const origin = fields.headDim
      ? "model.headDim"
      : `The head size, model.hidden / model.heads = ${hidden} / ${heads},`;
    throw new InputError(
      `${origin} is ${Number(headDim.toFixed(2))}, but must be a multiple of 4, up to 128. Set model.headDim to one.`,
    );
  }
  return { ...fields, kvHeads, headDim, context: Math.max(context, seqLength) };
}

/** Projections that write to the residual stream start smaller, so that its variance does not grow with depth. */
export function residualStd({ initStd, layers }: DecoderConfig): number {
  return initStd / Math.sqrt(2 * layers);
}

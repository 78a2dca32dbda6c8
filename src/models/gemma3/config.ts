/** The recipe's `model` fields for Gemma 3. `ropeTheta` and any RoPE scaling are the global layers'. */
import type { z } from "zod";
import { always, flag, oneOf, positive, whole, withRole } from "../../fields.ts";
import { type DecoderConfig, decoderFields } from "../decoder/config.ts";

export const gemma3Fields = decoderFields.extend({
  type: oneOf("gemma3"),
  norm: oneOf("rmsnorm").default("rmsnorm"),
  normEps: positive.default(1e-6),
  qkNorm: always(true),
  tieEmbeddings: flag.default(true),
  ropeTheta: positive.default(1e6),
  localRopeTheta: positive.default(10_000),
  /** The local layers' window. */
  slidingWindow: whole(1).default(512),
  /** Every so-manyth layer is global. */
  globalEvery: whole(1).default(6),
  /** The scores are divided by the square root of this. The default is `headDim`. */
  queryScalar: whole(1).optional(),
  // A norm after a block would magnify a result of zero beyond any bound.
  zeroInit: withRole("choice", always(false)),
});

export type Gemma3Config = z.infer<typeof gemma3Fields> & DecoderConfig & { queryScalar: number };

export function isGlobal({ globalEvery }: Pick<Gemma3Config, "globalEvery">, layer: number): boolean {
  return (layer + 1) % globalEvery === 0;
}

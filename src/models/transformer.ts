/** What every family has, whatever it reads and makes. */
import { z } from "zod";
import { InputError } from "../errors.ts";
import { oneOf, positive, whole } from "../fields.ts";
import { swiglu } from "../graph/ops/activation.ts";
import type { Scope } from "../graph/scope.ts";
import type { Tensor } from "../graph/tensor.ts";

export const transformerFields = z.object({
  layers: whole(1, 1024).default(4),
  hidden: whole(1, 2 ** 20).default(64),
  heads: whole(1, 4096).default(4),
  kvHeads: whole(1, 4096).optional(),
  headDim: whole(1).optional(),
  ffn: whole(1, 2 ** 22).default(128),
  initStd: positive.default(0.02),
  attention: oneOf("flash", "unfused").default("flash"),
});

type TransformerFields = z.infer<typeof transformerFields>;

export function completeHeads(fields: TransformerFields): { kvHeads: number; headDim: number } {
  const { hidden, heads, kvHeads = heads, headDim = hidden / heads } = fields;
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
  return { kvHeads, headDim };
}

/** Llama's feed-forward block. `outStd` is for the projection back into the residual stream. */
export function gatedMlp(
  scope: Scope,
  { hidden, ffn, initStd }: TransformerFields,
  outStd = initStd,
): (x: Tensor) => Tensor {
  const expand = scope.linear({ from: hidden, to: { gate_proj: ffn, up_proj: ffn }, std: initStd });
  const contract = scope.linear({ from: ffn, to: { down_proj: hidden }, std: outStd });
  return (x) => contract(swiglu(expand(x)));
}

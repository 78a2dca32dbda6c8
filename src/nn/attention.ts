/** Flash attention for a model of your own. graph/ops/attention.ts explains the technique. */
import { InputError } from "../errors.ts";
import { flag, parseOptions, whole } from "../fields.ts";
import { attention as flashAttention, Mask, type TokenPlaces } from "../graph/ops/attention.ts";
import { rowsOf, state, type Tensor, widthOf } from "../graph/tensor.ts";
import { concat } from "./shapes.ts";
import { isSameShape, shapeText, type TensorLike, tensorOf, viewAs } from "./values.ts";

/**
 * `F.scaled_dot_product_attention`, on heads that lie side by side as a linear layer gives them: q is [batch, length,
 * heads · headDim], and so is the result. k and v may have another length, and fewer heads (GQA).
 */
export function attention(
  q: TensorLike,
  k: TensorLike,
  v: TensorLike,
  options: { headDim: number; causal?: boolean },
): Tensor {
  const [queries, keys, values] = [q, k, v].map((x) => tensorOf("attention", x));
  const { headDim, causal } = parseOptions({ headDim: whole(1), causal: flag.default(false) }, options ?? {});
  const [[batch, length], [keyBatch, keyLength]] = [queries.shape, keys.shape];
  if (
    queries.shape.length !== 3 ||
    keys.shape.length !== 3 ||
    batch !== keyBatch ||
    !isSameShape(keys.shape, values.shape)
  ) {
    throw new InputError(
      `attention cannot take q ${shapeText(queries)}, k ${shapeText(keys)} and v ${shapeText(values)}. ` +
        "Each must be [batch, length, heads · headDim], with k and v alike.",
    );
  }
  const asRows = (x: Tensor): Tensor => viewAs(x, [rowsOf(x), widthOf(x)]);
  const mask = new Mask(batch, causal, wholeSequences(batch, length), wholeSequences(batch, keyLength));
  const inputs = { q: asRows(queries), kv: asRows(concat([keys, values], -1)), mask, headDim, scale: headDim ** -0.5 };
  return viewAs(flashAttention(inputs), queries.shape);
}

/** The places of tokens in sequences that are each one document, with no padding. */
function wholeSequences(sequences: number, length: number): TokenPlaces {
  const tokens = sequences * length;
  const positions = (): Uint32Array => Uint32Array.from({ length: tokens }, (_, token) => token % length);
  return {
    segments: state("the segments", [tokens], "u32"),
    positions: state("the positions", [tokens], "u32", positions),
  };
}

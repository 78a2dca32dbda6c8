/**
 * Attention as a textbook writes it, with one kernel for each line. attention.ts has the shapes and the gradient.
 *
 *   scores = Q · Kᵀ
 *   probabilities = softmax(scale · scores), over the keys that the mask allows
 *   out = probabilities · V
 *
 * It saves every probability for the backward pass, so its memory grows with the square of the sequence's length. It is
 * here to show what FlashAttention saves. `model.attention=unfused` selects it.
 */
import { InputError } from "../../errors.ts";
import { valueDimOf } from "../../kernels/attention/spec.ts";
import {
  maskedSoftmaxKernel,
  productsKernel,
  softmaxGradientKernel,
  transposedSumKernel,
  weightedSumKernel,
} from "../../kernels/attention/unfused.ts";
import { dropoutKernel } from "../../kernels/dropout/kernel.ts";
import { LOOP_BUDGET } from "../../kernels/kernel.ts";
import { addGradient, onBackward } from "../autodiff.ts";
import { rowsOf, type Tensor } from "../tensor.ts";
import { currentTuning, emptyLike, launch } from "../trace.ts";
import { type AttentionInputs, rowKeysOf, specOf } from "./attention.ts";

/** The same result as `attention`, up to rounding. */
export function unfusedAttention(inputs: AttentionInputs): Tensor {
  const { q, kv, mask } = inputs;
  const spec = specOf(inputs);
  if (inputs.bias) throw new InputError("Only model.attention=flash adds a bias to the scores. Use that.");
  if (Math.max((spec.queryLength * spec.heads) / spec.kvHeads, spec.keyLength / 4) > LOOP_BUDGET) {
    throw new InputError("This sequence is too long for model.attention=unfused. Use flash.");
  }
  const matrix = (name: string): Tensor =>
    emptyLike(name, q, [spec.sequences * spec.queryLength * spec.heads, spec.keyLength]);
  const [scores, probabilities] = [matrix("the attention scores"), matrix("the attention probabilities")];
  const out = emptyLike("attention", q, [rowsOf(q), spec.heads * valueDimOf(spec)]);
  launch(productsKernel(spec, "keys"), { x: q, kv, products: scores });
  launch(maskedSoftmaxKernel(spec, currentTuning()), { scores, ranges: mask.keyRanges("queries"), probabilities });
  const rowKeys = rowKeysOf(inputs);
  /** Ordinary dropout gives the very mask that the flash kernels do. */
  const dropped = (x: Tensor): Tensor => {
    if (!spec.dropout) return x;
    const y = matrix(`${x.storage.name} after dropout`);
    const mask = { rate: spec.dropout.rate, scale: 1, key: 0, firstColumn: 0 };
    launch(dropoutKernel({ ...mask, rows: rowsOf(x), width: spec.keyLength }), { x, row_keys: rowKeys, y });
    return y;
  };
  launch(weightedSumKernel(spec, "values"), { weights: dropped(probabilities), kv, y: out });

  onBackward([out], ([dOut]) => {
    const products = matrix("the attention scores' gradient");
    const [dQ, dKv] = [emptyLike("the queries' gradient", q), emptyLike("the keys' and values' gradient", kv)];
    launch(productsKernel(spec, "values"), { x: dOut, kv, products });
    const gradient = dropped(products);
    launch(softmaxGradientKernel(spec, currentTuning()), { probabilities, gradient });
    launch(weightedSumKernel(spec, "keys"), { weights: gradient, kv, y: dQ });
    launch(transposedSumKernel(spec, "keys"), { weights: gradient, x: q, d_kv: dKv });
    launch(transposedSumKernel(spec, "values"), { weights: dropped(probabilities), x: dOut, d_kv: dKv });
    addGradient(q, () => dQ);
    addGradient(kv, () => dKv);
  });
  return out;
}

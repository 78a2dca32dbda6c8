/**
 * QLoRA: which weights `lora.base` quantizes. LoRA leaves the base model frozen, so its matrices are only ever read, and
 * can be held in 8 or 4 bits (see kernels/storage/quantized.ts). Gradients still flow through them to the adapters,
 * which stay in full precision and learn to make up for some of the rounding.
 *
 * The matrices of linear layers are nearly all of a large model. Three kinds of matrix are left as they are, because
 * their rounding costs the most: embeddings, the output projection, and routers, where it would send tokens to other
 * experts. So is a convolution of patches, which is an image's embedding.
 *
 * Dettmers et al. 2023, "QLoRA: Efficient Finetuning of Quantized LLMs", arXiv:2305.14314.
 */
import { architectureOf } from "../../families.ts";
import { splitOf } from "../../graph/sharding.ts";
import type { WeightSpec } from "../../graph/weights.ts";
import { isQuantized, type QuantizedType } from "../../kernels/storage/quantized.ts";
import type { Recipe } from "../recipe/fields.ts";
import { isFactor, moduleNameOf, OUTPUT_PROJECTION } from "./names.ts";

/** The format that a run holds this weight in, if it is quantized. */
export function quantizationOf(
  { model, lora }: Pick<Recipe, "model" | "lora">,
  spec: WeightSpec,
): QuantizedType | undefined {
  if (!isQuantized(lora.base) || !spec.isLinear || spec.isConvolution || isFactor(spec.name)) return undefined;
  const module = moduleNameOf(spec.name);
  // A gated unit may have a "gate" too, but only a router is whole on every rank inside a block that is cut.
  const isRouter =
    /\.(gate|router)$/.test(module) && splitOf(architectureOf(model).sharding(model), spec) === "partial";
  return isRouter || module === OUTPUT_PROJECTION ? undefined : lora.base;
}

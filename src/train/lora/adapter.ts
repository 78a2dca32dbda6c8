/** A LoRA adapter as the host sees it: which tensors it has, and how it merges into its base model. See wrap.ts. */
import { didYouMean, InputError } from "../../errors.ts";
import { architectureOf } from "../../families.ts";
import { splitOf } from "../../graph/sharding.ts";
import { widthOf } from "../../graph/tensor.ts";
import type { WeightSpec } from "../../graph/weights.ts";
import type { TensorSource } from "../../io/tensors/safetensors.ts";
import { dequantize, isQuantized, quantize } from "../../kernels/storage/quantized.ts";
import { evenPart, range } from "../../util/math.ts";
import { weightSpecs } from "../blocks.ts";
import type { Recipe } from "../recipe/fields.ts";
import { ALL_LINEAR, factorName, isFactor, isTarget, listOf, moduleNameOf, OUTPUT_PROJECTION } from "./names.ts";
import { quantizationOf } from "./quantized-base.ts";

export function adapterSpecs({ model, lora }: Pick<Recipe, "model" | "lora">): WeightSpec[] {
  return lora.rank > 0 ? weightSpecs(model, lora).filter(({ name }) => isFactor(name)) : [];
}

export function adaptedModules(recipe: Pick<Recipe, "model" | "lora">): string[] {
  return [...new Set(adapterSpecs(recipe).map(({ name }) => moduleNameOf(name)))];
}

/** Every module that LoRA could adapt. */
export function linearModules({ model, lora }: Pick<Recipe, "model" | "lora">): string[] {
  return adaptedModules({ model, lora: { ...lora, targets: `${ALL_LINEAR},${OUTPUT_PROJECTION}` } });
}

/** Refuses a target that names no linear layer, and targets that leave nothing to train. */
export function checkTargets({ model, lora }: Pick<Recipe, "model" | "lora">): void {
  if (lora.rank === 0) return;
  const modules = linearModules({ model, lora });
  const stray = listOf(lora.targets).find((target) => !modules.some((module) => isTarget(module, target)));
  if (stray !== undefined) {
    const known = [...new Set(modules.map((module) => module.split(".").at(-1) as string)), ALL_LINEAR];
    const fix =
      stray === OUTPUT_PROJECTION
        ? "Its output projection, if any, is tied to the embedding."
        : didYouMean(stray, known);
    throw new InputError(`lora.targets has "${stray}", which is no linear layer of this model. ${fix}`, "lora.targets");
  }
  const { isFrozen } = architectureOf(model);
  if (isFrozen && adapterSpecs({ model, lora }).every(({ name }) => isFrozen(model, name))) {
    throw new InputError(
      "All of lora.targets lie in frozen parts, whose adapters are frozen too, so nothing would train. " +
        "Leave model.freeze out: LoRA freezes the base by itself.",
      "lora.targets",
    );
  }
}

/**
 * A rank may begin inside a quantized block, but not inside a quad, which a matmul loads as one. So this refuses a
 * row-parallel matrix whose parts do not begin at multiples of four columns.
 */
export function checkQuantizedCuts(recipe: Pick<Recipe, "model" | "lora" | "parallel">): void {
  const { model, lora, parallel } = recipe;
  if (parallel.tp === 1 || !isQuantized(lora.base)) return;
  const table = architectureOf(model).sharding(model);
  const isCutBadly = (spec: WeightSpec): boolean =>
    splitOf(table, spec) === "input" &&
    range(parallel.tp).some((rank) => evenPart(widthOf(spec), parallel.tp, rank).start % 4 !== 0);
  const spec = weightSpecs(model).find((one) => quantizationOf(recipe, one) && isCutBadly(one));
  if (!spec) return;
  throw new InputError(
    `lora.base=${lora.base} needs each rank's inputs to begin at a multiple of 4, and parallel.tp=${parallel.tp} cuts ` +
      `the ${widthOf(spec)} of ${spec.name} elsewhere. Lower parallel.tp, or set lora.base=same.`,
    "parallel.tp",
  );
}

export function isSameAdapter(one: Recipe, other: Recipe): boolean {
  const describe = (recipe: Recipe): string => [recipe.lora.rank, recipe.lora.alpha, adaptedModules(recipe)].join();
  return one.lora.rank > 0 && describe(one) === describe(other);
}

/** The tensors of both. Where they share a name, the adapter's is used. */
export function together(base: TensorSource, adapter: TensorSource): TensorSource {
  return {
    path: adapter.path,
    shapes: new Map([...base.shapes, ...adapter.shapes]),
    read: (name) => (adapter.shapes.has(name) ? adapter : base).read(name),
  };
}

/** The weights as a run with this recipe computes with them: those of a quantized base are rounded to its levels. */
export function asTrainedOn(weights: TensorSource, recipe: Pick<Recipe, "model" | "lora">): TensorSource {
  if (!isQuantized(recipe.lora.base)) return weights;
  const specs = new Map(weightSpecs(recipe.model).map((spec) => [spec.name, spec]));
  const read = async (name: string): Promise<Float32Array> => {
    const [values, spec] = [await weights.read(name), specs.get(name)];
    const type = spec && quantizationOf(recipe, spec);
    return type ? dequantize(type, quantize(type, values, widthOf(spec)), widthOf(spec)) : values;
  };
  return { path: weights.path, shapes: weights.shapes, read };
}

/** The same model with no adapter: each W becomes W + (alpha / rank) · B·A. */
export function mergedWeights(weights: TensorSource, { rank, alpha }: Recipe["lora"]): TensorSource {
  return {
    path: weights.path,
    shapes: new Map([...weights.shapes].filter(([name]) => !isFactor(name))),
    async read(name) {
      const [aName, bName] = [factorName(moduleNameOf(name), "A"), factorName(moduleNameOf(name), "B")];
      const values = await weights.read(name);
      if (!weights.shapes.has(aName)) return values;
      const [a, b] = [await weights.read(aName), await weights.read(bName)];
      const width = a.length / rank;
      const merged = new Float32Array(values.length);
      for (let row = 0; row < b.length / rank; row++) {
        const sums = Float64Array.from(values.subarray(row * width, (row + 1) * width));
        for (let inner = 0; inner < rank; inner++) {
          const factor = (alpha / rank) * b[row * rank + inner];
          for (let column = 0; column < width; column++) sums[column] += factor * a[inner * width + column];
        }
        merged.set(sums, row * width);
      }
      return merged;
    },
  };
}

/** Runs a task's image generation on a cluster. The task decides what to compute, and the cluster runs the model. */
import { InputError } from "../../errors.ts";
import { taskOf } from "../../families.ts";
import { parseOptions } from "../../fields.ts";
import type { Clip, Predict, Prompt, SampleOptions } from "../../tasks/task.ts";
import type { Cluster } from "../cluster/cluster.ts";
import type { Recipe } from "../recipe/fields.ts";
import { checkBase, OPTIONS } from "./generate.ts";

/** The model's forward pass, on a cluster of one rank. `base` leaves any LoRA adapter out. */
export function predictOn(cluster: Cluster, base = false): Predict {
  return async (batch, { sequences, length }) =>
    (await cluster.all((rank) => rank.predict(batch, sequences, length, { base })))[0];
}

/** Draws one clip for each prompt. An image is a clip of one frame. `baseRecipe` is that of an adapter's base. */
export async function drawOn(
  cluster: Cluster,
  recipe: Recipe,
  prompts: readonly Prompt[],
  { base: asked, ...options }: SampleOptions,
  baseRecipe: Recipe = recipe,
): Promise<Clip[]> {
  const { model } = recipe;
  const { draw, text } = taskOf(model);
  if (text) throw new InputError(`A ${model.type} writes text, and draws no pictures. Use generate.`);
  if (!draw) throw new InputError(`A model of type ${model.type} draws no pictures. Use the library's predict.`);
  const { base } = parseOptions({ base: OPTIONS.base }, { base: asked });
  checkBase(recipe, base);
  // A fine-tune's data may have added words or another size, which the base knows nothing of.
  return draw(predictOn(cluster, base), base ? baseRecipe.model : model, prompts, options);
}

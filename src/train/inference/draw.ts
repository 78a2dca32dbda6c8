/** Runs a task's image generation on a cluster. The task decides what to compute, and the cluster runs the model. */
import { InputError } from "../../errors.ts";
import { taskOf } from "../../families.ts";
import type { Clip, Predict, Prompt, SampleOptions } from "../../tasks/task.ts";
import type { Cluster } from "../cluster/cluster.ts";
import type { Recipe } from "../recipe/fields.ts";

/** The model's forward pass, on a cluster of one rank. */
export function predictOn(cluster: Cluster): Predict {
  return async (batch, { sequences, length }) =>
    (await cluster.all((rank) => rank.predict(batch, sequences, length)))[0];
}

/** Draws one clip for each prompt. An image is a clip of one frame. */
export async function drawOn(
  cluster: Cluster,
  { model }: Recipe,
  prompts: readonly Prompt[],
  options: SampleOptions,
): Promise<Clip[]> {
  const { draw, text } = taskOf(model);
  if (text) throw new InputError(`A ${model.type} writes text, and draws no pictures. Use generate.`);
  if (!draw) throw new InputError(`A model of type ${model.type} draws no pictures. Use the library's predict.`);
  return draw(predictOn(cluster), model, prompts, options);
}

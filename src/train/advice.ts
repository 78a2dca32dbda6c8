import { architectureOf, isUserDefined, taskOf } from "../families.ts";
import { splitOf } from "../graph/sharding.ts";
import { decaySteps } from "../optim/schedule.ts";
import { splitsBackward } from "../parallel/placement.ts";
import type { TrainingData } from "../tasks/task.ts";
import { count } from "../util/format.ts";
import { sum } from "../util/math.ts";
import { treatmentOf, weightSpecs } from "./blocks.ts";
import { sizeOf } from "./checkpoint/whole-tensors.ts";
import { type Recipe, SECTIONS } from "./recipe/fields.ts";

/** Warnings about a new run that will work, but perhaps not as the user hopes. */
export function adviceOn(recipe: Recipe, { train }: TrainingData): string[] {
  const { model, data, optim, lora, trainer } = recipe;
  const advice: string[] = [];
  if (["cosine", "wsd"].includes(optim.schedule) && optim.minLr > optim.lr) {
    advice.push(`optim.minLr (${optim.minLr}) is above optim.lr, so the rate will not decay.`);
  }
  if (optim.holdSteps > 0) {
    advice.push("optim.holdSteps does nothing. To hold the rate and then decay it, set optim.schedule=wsd.");
  }
  if ((trainer.recompute || recipe.parallel.sp) && splitsBackward(recipe.parallel)) {
    advice.push(
      `${recipe.parallel.schedule} keeps each linear layer's input until its weight gradient, so trainer.recompute and parallel.sp save little memory.`,
    );
  }
  const defaults = SECTIONS.lora.parse({ targets: architectureOf(model).loraTargets });
  if (lora.rank === 0 && JSON.stringify(lora) !== JSON.stringify(defaults)) {
    advice.push("The lora fields do nothing without lora.rank, so all the weights will train.");
  }
  if (optim.name === "muon" && !weightSpecs(model, lora).some((spec) => treatmentOf(recipe, spec).needsWholeMatrices)) {
    advice.push(
      'No trained matrix is inside a numbered module, such as "layers.0.up", so Muon leaves them all to AdamW.',
    );
  }
  if (trainer.fp8ParamGather && !weightSpecs(model).some((spec) => treatmentOf(recipe, spec).isFp8)) {
    advice.push("fp8 covers only the linear layers in a model's splits. This one has none, so its weights stay bf16.");
  }
  if (recipe.parallel.tp > 1 && isUserDefined(model) && !taskOf(model).text) advice.push(...adviceOnSplits(recipe));
  if (architectureOf(model).sharding(model).experts > 0) advice.push(...adviceOnExperts(recipe));
  if (lora.rank > 0 && !model.from) advice.push("Without model.from, LoRA adapts frozen weights that are random.");
  // The last piece of advice is for fine-tuning, and counts the data in tokens.
  if (!model.from || !taskOf(model).text) return advice;

  const trained = weightSpecs(model, lora).filter((spec) => !treatmentOf(recipe, spec).isFrozen);
  const weights = sum(trained.map(sizeOf));
  const [tokens, epochs] = [train.size * data.seqLength, (trainer.steps * data.globalBatch) / train.size];
  if (epochs >= 2 && tokens < weights) {
    advice.push(
      `The run trains ${count(weights)} weights on at most ${count(tokens)} tokens, ${Number(epochs.toFixed(1))} times over, ` +
        "so it may overfit. If the validation loss turns upwards, train for less long or set trainer.keepBy=best.",
    );
  }
  return advice;
}

function adviceOnExperts({ model, lora }: Recipe): string[] {
  const specs = weightSpecs(model);
  if (!specs.some(({ expert }) => expert))
    return ["Every layer of this model is dense, so its experts' fields do nothing."];
  const isFrozen = lora.rank > 0 && specs.some(({ balanceRate }) => balanceRate);
  return isFrozen ? ["LoRA freezes the routers' biases, so model.balanceRate does nothing."] : [];
}

/** A model from `defineModel` has no sharding table but the one that its user wrote. */
function adviceOnSplits({ model }: Recipe): string[] {
  const [table, specs] = [architectureOf(model).sharding(model), weightSpecs(model)];
  const modules = Object.keys(table.splits);
  if (modules.length === 0) return ["The model has no splits, so under parallel.tp every rank does all its work."];
  return modules
    .filter((module) => !specs.some((spec) => splitOf({ ...table, splits: { [module]: "output" } }, spec)))
    .map((module) => `The model's splits name "${module}", which has no weights. Only a dropout needs none.`);
}

/** Warnings about a run that was saved after `step` steps under the recipe `before`, and now goes on. */
export function adviceOnResume(recipe: Recipe, before: Recipe, step: number): string[] {
  if (recipe.optim.schedule !== "wsd" || recipe.trainer.steps <= before.trainer.steps) return [];
  const lastStableStep = before.trainer.steps - decaySteps(before) + 1;
  if (step <= lastStableStep) return [];
  return [
    `The rate has been decaying since step ${lastStableStep}, and more trainer.steps move the decay later, so the rate ` +
      "will rise again. The loss may rise with it until the new decay.",
  ];
}

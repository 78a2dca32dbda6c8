/** settings.json: all that train.py knows of the recipe. */
import { randomKey } from "../../data/random.ts";
import { adaptedModules } from "../lora/adapter.ts";
import type { Recipe } from "../recipe/fields.ts";

/** The version of the whole folder. */
const TORCHRUN_FORMAT = 1;

export function settingsOf(recipe: Recipe, rows: number, steps: number): Record<string, unknown> {
  const { model, data, lora, trainer } = recipe;
  const { seqLength, globalBatch, microBatch, shuffle } = data;
  const { name: _name, ema: _ema, holdSteps: _holdSteps, ...optim } = recipe.optim;
  const { rank, alpha, dropout } = lora;
  const { recompute, checkpointEvery, keep } = trainer;
  return {
    format: TORCHRUN_FORMAT,
    // An epoch's key is this one, hashed on with the epoch's number.
    data: { rows, seqLength, globalBatch, microBatch, shuffle, orderKey: randomKey(trainer.seed, "order") },
    optim,
    auxLoss: model.auxLoss ?? 0,
    lora: rank > 0 ? { rank, alpha, dropout, modules: adaptedModules(recipe) } : null,
    trainer: { steps, precision: trainer.precision === "f32" ? "f32" : "bf16", recompute, checkpointEvery, keep },
  };
}

/** How the continuation will depart from ours, beyond rounding. */
export function differences({ lora, optim, trainer }: Recipe): string[] {
  return [
    lora.rank > 0 && lora.dropout > 0 && "PyTorch draws its own dropout masks, so its losses will differ a little.",
    lora.base !== undefined &&
      `train.py gets the ${lora.base} base dequantized, so it needs the memory of a plain one.`,
    trainer.precision === "fp8" && "train.py has no fp8, so the run goes on in bf16.",
    optim.ema > 0 && "train.py goes on from the live weights, and keeps no moving average of them.",
    trainer.targetLoss !== undefined && "train.py does not validate, so it does not stop at trainer.targetLoss.",
  ].filter((difference) => difference !== false);
}

import type { Profile } from "../bench/profile.ts";
import { taskOf } from "../families.ts";
import type { StepMetrics } from "../train/metrics/metrics.ts";
import type { Recipe } from "../train/recipe/fields.ts";
import { describeProfile } from "./commands/profile.ts";
import { displayPath } from "./host.ts";
import { table } from "./output.ts";
import { clock } from "./progress.ts";

import { type Comparison, describeComparison } from "./samples.ts";

export interface Outcome extends Partial<StepMetrics> {
  out: string;
  step: number;
  steps: number;
  parameters: number;
  trainableParameters: number;
  /** Of the model that `model.from` names. */
  valLossBefore?: number;
  /** From the start of this command's first step until the validation loss was down to `trainer.targetLoss`. */
  secondsToTarget?: number;
  sample?: string;
  comparisons?: Comparison[];
  /** The path of a diffusion run's last preview. */
  preview?: string;
  /** The path of the checkpoint with the lowest validation loss, if the run keeps the best. */
  best?: string;
  profile?: Profile;
}

/** What to call the loss that the metrics hold as `valLoss`. */
export function evalSplitName({ trainer }: Recipe): string {
  return trainer.evalSplit === "train" ? "training-split" : "validation";
}

export function describeOutcome(outcome: Outcome, recipe: Recipe): string {
  const [{ lossUnit }, isSaved] = [taskOf(recipe.model), recipe.trainer.checkpoints !== false];
  const { out, step, steps, loss, valLoss, expertShares, sample, preview, best, profile } = outcome;
  const { valLossBefore, secondsToTarget, comparisons = [] } = outcome;
  const before = valLossBefore === undefined ? "" : `, from ${valLossBefore.toFixed(3)}`;
  const validation = valLoss === undefined ? "" : `, ${evalSplitName(recipe)} loss ${valLoss.toFixed(3)}${before}`;
  const isOver = step === steps || secondsToTarget !== undefined;
  const paragraphs = [
    sample && `A sample:\n${sample}`,
    ...comparisons.map(describeComparison),
    expertShares && `Each expert's share of the tokens in the last step:\n${shareTable(expertShares)}`,
    profile && describeProfile(profile),
    loss !== undefined && `Step ${step}: loss ${loss.toFixed(3)}${validation}${lossUnit && ` (${lossUnit})`}.`,
    secondsToTarget !== undefined && `The target loss was reached after ${clock(1000 * secondsToTarget)}.`,
    preview && `Some samples are in ${displayPath(preview)}`,
    best && `The best checkpoint is ${displayPath(best)}`,
    `The run is in ${displayPath(out)}${isOver || !isSaved ? "" : "\nGive that to --out to resume it."}`,
  ];
  return `\n${paragraphs.filter(Boolean).join("\n\n")}`;
}

function shareTable(shares: readonly number[][]): string {
  const rows = shares.flatMap((layer, index) =>
    layer.length > 0 ? [[`layer ${index}`, ...layer.map((share) => `${Math.round(100 * share)}%`)]] : [],
  );
  return table([["expert", ...rows[0].slice(1).map((_, expert) => `${expert}`)], ...rows]);
}

/** Predicts the choices, drops those that do not fit, and puts the fastest first. */
import { InputError } from "../../errors.ts";
import type { Recipe } from "../../train/recipe-fields.ts";
import type { Plan } from "../plan.ts";
import { type Choice, type Dropped, describeChoice, listMeshes, recipeOf, type Space, variantsOf } from "./choices.ts";

export type Prediction = Pick<
  Plan,
  "parameters" | "peakBytes" | "bytesSent" | "bubble" | "stepMs" | "tokensPerSecond" | "utilisation" | "days"
>;

export type Predict = (recipe: Recipe) => Prediction & Pick<Plan, "fits" | "misfit">;

export interface Candidate {
  choice: Choice;
  predicted: Prediction;
}

export interface Ranking {
  candidates: Candidate[];
  dropped: Dropped[];
}

/** How many meshes are tried with each micro-batch and count of virtual stages. */
export const REFINED_MESHES = 16;

export function rankChoices(space: Space, predict: Predict): Ranking {
  const { meshes, dropped } = listMeshes(space);
  const ranking = rankMeshes(space, predict, meshes, space.hardware.local ? meshes.length : REFINED_MESHES);
  return { ...ranking, dropped: [...dropped, ...ranking.dropped] };
}

export function rankMeshes(space: Space, predict: Predict, meshes: readonly Choice[], refined: number): Ranking {
  const candidates: Candidate[] = [];
  const dropped: Dropped[] = [];
  const verdicts = new Map<string, boolean>();
  const fits = (choice: Choice): boolean => {
    const key = describeChoice(choice);
    const known = verdicts.get(key);
    if (known !== undefined) return known;
    const outcome = judge(space, predict, choice);
    if ("cause" in outcome) dropped.push(outcome);
    else candidates.push(outcome);
    verdicts.set(key, !("cause" in outcome));
    return !("cause" in outcome);
  };

  for (const mesh of meshes) fits(mesh);
  // Virtual stages win back part of the bubble, so a deep pipeline is judged by what it could become.
  const promise = ({ predicted }: Candidate): number => predicted.stepMs * (1 - predicted.bubble / 2);
  for (const { choice } of [...candidates].sort((a, b) => promise(a) - promise(b)).slice(0, refined)) {
    // A larger micro-batch only needs more memory, so each list ends at its first misfit.
    for (const growing of variantsOf(space, choice)) growing.every(fits);
  }
  candidates.sort((a, b) => a.predicted.stepMs - b.predicted.stepMs);
  return { candidates, dropped };
}

function judge(space: Space, predict: Predict, choice: Choice): Candidate | Dropped {
  try {
    const { fits, misfit, ...plan } = predict(recipeOf(space, choice));
    if (!fits) return { choice, cause: misfit ?? "it does not fit in memory" };
    const { parameters, peakBytes, bytesSent, bubble, stepMs, tokensPerSecond, utilisation, days } = plan;
    return {
      choice,
      predicted: { parameters, peakBytes, bytesSent, bubble, stepMs, tokensPerSecond, utilisation, days },
    };
  } catch (error) {
    if (error instanceof InputError) return { choice, cause: error.message };
    throw error;
  }
}

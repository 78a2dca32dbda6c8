/** Predicts the choices, drops those that do not fit, and puts the fastest first. */
import { InputError } from "../../errors.ts";
import type { Recipe } from "../../train/recipe/fields.ts";
import { figure } from "../../util/format.ts";
import type { Hardware } from "../hardware.ts";
import { type Plan, type PlanSettings, planRecipe, type StagePlan } from "../plan.ts";
import {
  type Choice,
  DEGREES,
  type Dropped,
  describeChoice,
  listMeshes,
  recipeOf,
  type Space,
  variantsOf,
} from "./choices.ts";
import { type Assessment, explore, startingChoices } from "./explore.ts";

const PREDICTED = [
  ...(["parameters", "peakBytes", "expectedBytes", "bytesSent", "bubble", "stepMs", "stepMsRange"] as const),
  ...(["tokensPerSecond", "utilisation", "days", "timeMs", "traffic", "recomputeMs"] as const),
];

export type Prediction = Pick<Plan, (typeof PREDICTED)[number]>;

export type Predict = (
  recipe: Recipe,
) => Prediction & Pick<Plan, "trainableParameters" | "fits" | "misfit" | "stages"> & { effort?: number };

/** The planner, with a count of the instructions and weights that each plan traced. */
export function plannerOn(hardware: Hardware, settings: PlanSettings = {}): Predict {
  const cache = new Map();
  return (recipe) => {
    let effort = 0;
    const plan = planRecipe(recipe, hardware, { ...settings, cache, onTraced: (count) => (effort += count) });
    return { ...plan, effort };
  };
}

export interface Candidate {
  choice: Choice;
  predicted: Prediction;
}

export interface Ranking {
  candidates: Candidate[];
  /** Those that were planned and need too much memory have their figures. */
  dropped: (Dropped & Partial<Pick<Prediction, "peakBytes" | "expectedBytes" | "stepMs">>)[];
  /** How many valid meshes the budget left no room for. */
  unplanned: number;
}

/** The share of a device that is left for the engine itself: its libraries, its buffers for collectives, and fragments. */
export const RESERVE = 0.05;
/** No router is quite even, so under expert parallelism the activations are taken to need this share more. */
export const ROUTING_MARGIN = 0.1;
/**
 * The search's budget is counted in what its plans trace, so that it takes about as long for any model, and gives the same
 * result on any machine. However small a model is, it gets at most 250 plans.
 */
export const BUDGET = 450_000;
const LEAST_EFFORT = BUDGET / 250;
const MISFIT_PENALTY = 1.02;

export function rankChoices(space: Space, predict: Predict): Ranking {
  const { meshes, dropped } = listMeshes(space);
  const ranking = space.exhaustive
    ? rankFrom(
        space,
        predict,
        meshes,
        meshes.flatMap((mesh) => variantsOf(space, mesh)),
        0,
      )
    : rankFrom(space, predict, meshes, startingChoices(space, meshes), BUDGET);
  return { ...ranking, dropped: [...dropped, ...ranking.dropped] };
}

export function rankFrom(
  space: Space,
  predict: Predict,
  meshes: readonly Choice[],
  starts: readonly Choice[],
  budget: number,
): Ranking {
  const { hardware, reserve = RESERVE } = space;
  const usableBytes = hardware.memoryGb * 2 ** 30 * (1 - reserve);
  const [candidates, dropped]: [Candidate[], Ranking["dropped"]] = [[], []];
  const tooLarge = (needs: string, bytes: number): string =>
    `A rank needs ${needs} ${figure(bytes / 2 ** 30)} GiB, and has ${figure(usableBytes / 2 ** 30)} beside the reserve.`;
  let trainable = 0;

  const ruleOut = (choice: Choice, cause: string): Assessment => {
    dropped.push({ choice, cause });
    return { score: Number.POSITIVE_INFINITY, fits: false, effort: LEAST_EFFORT / 10 };
  };
  const assess = (choice: Choice): Assessment => {
    const plan = predict(recipeOf(space, choice));
    const [{ peakBytes, expectedBytes, stepMs }, effort] = [plan, Math.max(LEAST_EFFORT, plan.effort ?? 0)];
    trainable = plan.trainableParameters;
    // On this adapter a plan's memory is exact, and needs neither a margin nor a reserve.
    const needed = choice.ep > 1 ? Math.max(...plan.stages.map(withRoutingMargin)) : expectedBytes;
    if (hardware.local ? plan.fits : needed <= usableBytes) {
      const predicted = Object.fromEntries(PREDICTED.map((name) => [name, plan[name]])) as Prediction;
      candidates.push({ choice, predicted });
      return { score: stepMs, fits: true, effort };
    }
    const cause = (hardware.local && plan.misfit) || tooLarge("about", needed);
    dropped.push({ choice, cause, peakBytes, expectedBytes, stepMs });
    // A fast choice that nearly fits may have a neighbour that does, so it is only marked down, by how far it is over.
    return { score: stepMs * MISFIT_PENALTY * Math.max(1, needed / usableBytes), fits: false, effort };
  };
  explore(space, meshes, starts, budget, (choice) => {
    const least = leastBytes(choice, trainable);
    if (!hardware.local && least > usableBytes) return ruleOut(choice, tooLarge("at least", least));
    try {
      return assess(choice);
    } catch (error) {
      if (error instanceof InputError) return ruleOut(choice, error.message);
      throw error;
    }
  });
  const planned = new Set([...candidates, ...dropped].map(({ choice }) => describeChoice(choice, DEGREES)));
  return {
    candidates: candidates.sort(
      (a, b) => a.predicted.stepMs - b.predicted.stepMs || a.predicted.expectedBytes - b.predicted.expectedBytes,
    ),
    dropped,
    unplanned: meshes.length - planned.size,
  };
}

/** Routing has no bearing on the weights or the optimizer, and no routing needs more than the worst case. */
function withRoutingMargin({ memory, expectedMemory: { saved, scratch, total } }: StagePlan): number {
  return Math.min(memory.total, total + ROUTING_MARGIN * (saved + scratch));
}

/**
 * A lower bound on a rank's memory, which rules many choices out with no plan. A weight that trains has a gradient and
 * at least four bytes of optimizer state, beside a byte or more of its own. Each ZeRO stage shards one more of the three.
 */
function leastBytes({ tp, pp, cp, dp, ep, shard }: Choice, trainable: number): number {
  const wholeBytes = { none: 9, optimizer: 5, gradients: 1, full: 0 }[shard];
  return (trainable / (tp * pp)) * (wholeBytes / ep + (9 - wholeBytes) / (dp * cp));
}

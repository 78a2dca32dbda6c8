/** The largest model in a recipe's proportions that the planner can train within a number of days. */
import { InputError } from "../../errors.ts";
import type { DraftRecipe, Overrides } from "../../train/recipe/fields.ts";
import { flatten } from "../../train/recipe/merge.ts";
import { type Choice, DEGREES, describeChoice, divisorsOf, listMeshes, overridesOf, type Space } from "./choices.ts";
import { nearestVariant, startingChoices } from "./explore.ts";
import { BUDGET, type Candidate, type Predict, type Ranking, rankFrom } from "./rank.ts";

type Shape = Record<"layers" | "hidden" | "heads" | "ffn", number> & { kvHeads?: number };

export interface SuggestedSize extends Candidate {
  /** The model's shape and its layout, to lay over the recipe. */
  overrides: Overrides;
}

/** The limit of model.layers. */
const MAX_LAYERS = 1024;
/** A DiT's width must be a multiple of this, and matmuls like it. */
const WIDTH_UNIT = 16;
/** Bisection stops when the depth is known to this share. */
const TOLERANCE = 0.02;
/** Each size gets this share of a whole search. */
const BUDGET_SHARE = 0.08;

/** `predict` must give days. `hints` are layouts that suit the recipe's own size. Undefined if no size will do. */
export function suggestSize(
  space: Space,
  predict: Predict,
  days: number,
  hints: readonly Choice[],
): SuggestedSize | undefined {
  const { model } = space.draft;
  let best: SuggestedSize | undefined;
  let [within, beyond, layers] = [0, MAX_LAYERS + 1, model.layers];
  while (beyond - within > Math.max(1, within * TOLERANCE)) {
    const shape = scaleShape(model, layers);
    const draft = { ...space.draft, model: { ...model, ...shape } };
    const ranking = quickRanking({ ...space, draft }, predict, hints);
    const fastest = ranking?.candidates.at(0);
    if (fastest && Number(fastest.predicted.days) <= days) {
      const sizes = flatten({ model: { ...shape, headDim: model.headDim } });
      best = { ...fastest, overrides: { ...sizes, ...overridesOf(fastest.choice) } };
      within = layers;
    } else if (!ranking && !best && layers < model.layers) {
      within = layers; // Too small to share among the devices, so a larger one may yet do.
    } else beyond = layers;
    layers = beyond > MAX_LAYERS ? Math.min(2 * within, MAX_LAYERS) : Math.floor((within + beyond) / 2);
  }
  return best;
}

/** Width follows depth. A head keeps its size, and under GQA about as many query heads share each key head. */
export function scaleShape(model: DraftRecipe["model"], layers: number): Shape {
  const [hidden, heads, kvHeads, ffn] = [model.hidden, model.heads, model.kvHeads ?? model.heads, model.ffn].map(
    Number,
  );
  const gqa = (count: number): Partial<Shape> => (model.kvHeads ? { kvHeads: count } : {});
  if (layers === model.layers) return { layers, hidden, heads, ...gqa(kvHeads), ffn };
  const scale = layers / model.layers;
  const nearest = (value: number, unit: number): number => Math.max(1, Math.round(value / unit)) * unit;
  // Head counts stay multiples of a power of two, or tensor parallelism could not divide them.
  const unit = [8, 4, 2].find((size) => size <= kvHeads * Math.max(1, scale) && 4 * size <= heads * scale) ?? 1;
  const newHeads = nearest(heads * scale, unit);
  const apart = (count: number): number => Math.abs(Math.log(count / newHeads / (kvHeads / heads)));
  const groups = divisorsOf(newHeads).filter((count) => count % unit === 0);
  return {
    layers,
    hidden: nearest((hidden * newHeads) / heads, WIDTH_UNIT),
    heads: newHeads,
    ...gqa(groups.reduce((a, b) => (apart(b) < apart(a) ? b : a))),
    ffn: nearest((ffn * newHeads) / heads, WIDTH_UNIT),
  };
}

/** A whole search for each size would be slow. It gives no ranking if no layout is valid. */
function quickRanking(space: Space, predict: Predict, hints: readonly Choice[]): Ranking | undefined {
  let meshes: Choice[];
  try {
    meshes = listMeshes(space).meshes;
  } catch (error) {
    if (error instanceof InputError) return undefined;
    throw error;
  }
  const hinted = hints.flatMap((hint) =>
    meshes
      .filter((mesh) => describeChoice(mesh, DEGREES) === describeChoice(hint, DEGREES))
      .flatMap((mesh) => nearestVariant(space, mesh, hint)),
  );
  return rankFrom(space, predict, meshes, [...hinted, ...startingChoices(space, meshes)], BUDGET_SHARE * BUDGET);
}

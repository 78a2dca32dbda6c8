/**
 * DeepSeek-V3's router. Each expert's affinity for a token is a sigmoid of its own, so the experts do not compete within
 * a softmax. A token chooses by affinity plus a bias that keeps the loads even (see optim/balance.ts), but weighs its
 * experts by affinity alone, so the bias never distorts the result.
 */
import { onBackward } from "../../graph/autodiff.ts";
import type { Routing } from "../../graph/ops/moe.ts";
import { sumRows } from "../../graph/ops/reduce.ts";
import { type Tensor, type Weight, widthOf } from "../../graph/tensor.ts";
import { addTo } from "../../graph/trace.ts";
import { add, detach, div, eq, float, gt, lt, mul, sigmoid, sub, where } from "../../nn/elementwise.ts";
import { max, sum } from "../../nn/reductions.ts";
import { gather, reshape, transpose } from "../../nn/shapes.ts";
import { tensor } from "../../nn/values.ts";
import { range } from "../../util/math.ts";
import { routeByScores } from "../decoder/experts.ts";
import type { DeepseekConfig } from "./config.ts";

export function route(config: DeepseekConfig, bias: Weight, logits: Tensor, segments: Tensor): Routing {
  const affinities = sigmoid(float(logits)); // [tokens, experts]
  const scores = withinBestGroups(config, add(detach(affinities), detach(bias)));
  return routeByScores(scores, segments, config.topK, (chosen) => {
    const gates = gather(affinities, -1, chosen); // [tokens, topK]
    return mul(config.normalizeGates ? div(gates, add(sum(gates, -1, true), 1e-20)) : gates, config.gateScale);
  });
}

/**
 * Group-limited routing. A group is the experts on one machine, so keeping a token to a few groups bounds how many
 * machines it is sent to. A group's merit is the sum of its two best scores, and the others' scores become −∞.
 */
function withinBestGroups({ expertGroups, topGroups }: DeepseekConfig, scores: Tensor): Tensor {
  if (topGroups === expertGroups) return scores;
  const grouped = reshape(scores, [scores.shape[0], expertGroups, -1]); // [tokens, groups, experts in a group]
  const best = max(grouped, -1, true);
  const isBest = eq(grouped, best);
  const secondBest = where(gt(sum(isBest, -1, true), 1), best, max(where(isBest, -Infinity, grouped), -1, true));
  const merit = add(best, secondBest); // [tokens, groups, 1]

  // A group's rank is the number of rivals that beat it. A tie goes to the lower group.
  const [rivals, numbers] = [transpose(merit), tensor(range(expertGroups), [expertGroups, 1])];
  const isBeaten = where(eq(rivals, merit), lt(transpose(numbers), numbers), gt(rivals, merit));
  return reshape(where(lt(sum(isBeaten, -1, true), topGroups), grouped, -Infinity), scores.shape);
}

/**
 * Leaves each expert's load, less the mean load, as the bias's gradient. Only its sign is used, so it is multiplied by the
 * number of experts. That makes it a whole number, whose sum over ranks has no rounding that could flip the sign.
 */
export function noteExcessLoads(bias: Weight, loads: Tensor): void {
  onBackward([], () => sumRows(sub(mul(loads, widthOf(loads)), sum(loads, -1, true)), addTo(bias.gradient())));
}

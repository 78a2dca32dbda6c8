/** Routing, mixing and the balance loss of a mixture of experts, in float64. Start at routing.ts for the technique. */
import { range } from "../../util/math.ts";
import { NONE } from "../kernel.ts";
import { dot, type Matrix, mapEntries, softmax, softmaxGradient, sumOver, tabulate, type Vector } from "../matrix.ts";

/** The experts of one token, and its gate for each. Padding has none. */
export interface Route {
  experts: number[];
  gates: Vector;
}

/** Top-k routing. Each token's best expert comes first. */
export function routeTopK(logits: Matrix, segments: Uint32Array, topK: number): Route[] {
  return logits.map((scores, token) => {
    // The sort is stable, so a tie goes to the lower expert.
    const ranked = range(scores.length).sort((a, b) => scores[b] - scores[a]);
    const experts = segments[token] === NONE ? [] : ranked.slice(0, topK);
    return { experts, gates: softmax(experts.map((expert) => scores[expert])) };
  });
}

/** The assignments' choices, with NONE for those beyond an expert's `quota` in one sequence's `routes`. */
export function withinCapacity(routes: Route[], topK: number, quota: number): number[] {
  const picks = routes.flatMap(({ experts, gates }) =>
    range(topK).map((pick) => ({ expert: experts[pick] ?? NONE, gate: Math.fround(gates[pick] ?? 0) })),
  );
  // Gates that are equal in f32 tie. The sort is stable, so a tie goes to the earlier token.
  const queues = Map.groupBy(
    picks.toSorted((a, b) => b.gate - a.gate),
    ({ expert }) => expert,
  );
  const kept = new Set([...queues.values()].flatMap((queue) => queue.slice(0, quota)));
  return picks.map((pick) => (kept.has(pick) ? pick.expert : NONE));
}

/** `dGates` is [tokens, experts]. The gates are a softmax over the picked experts alone. */
export function topKGradient(routes: Route[], dGates: Matrix): Matrix {
  return routes.map(({ experts, gates }, token) => {
    const dPicked = softmaxGradient(
      gates,
      experts.map((expert) => dGates[token][expert]),
    );
    return dGates[token].map((_, expert) => dPicked[experts.indexOf(expert)] ?? 0);
  });
}

/** Each expert takes its quota of each sample's tokens, by their affinity for it. */
export function routeByExpertChoice(
  logits: Matrix,
  segments: Uint32Array,
  sequences: number,
  capacity: number,
): Route[] {
  const [length, experts] = [logits.length / sequences, logits[0].length];
  const affinities = logits.map(softmax);
  const routes = logits.map((): Route => ({ experts: [], gates: [] }));
  const real = range(logits.length).filter((token) => segments[token] !== NONE);
  for (const tokens of Map.groupBy(real, (token) => `${Math.floor(token / length)} ${segments[token]}`).values()) {
    // The capacity is a decimal, which a float can fall just short of.
    const share = Math.floor((tokens.length * capacity) / experts + 1e-9);
    const quota = Math.min(Math.max(share, 1), tokens.length);
    for (const expert of range(experts)) {
      // The sort is stable, so a tie goes to the lower token.
      for (const token of tokens.toSorted((a, b) => affinities[b][expert] - affinities[a][expert]).slice(0, quota)) {
        routes[token].experts.push(expert);
        routes[token].gates.push(affinities[token][expert]);
      }
    }
  }
  return routes;
}

/** Here the gates are a softmax over all the experts, so even an expert that did not take a token gets a gradient. */
export function expertChoiceGradient(logits: Matrix, dGates: Matrix): Matrix {
  return logits.map((scores, token) => softmaxGradient(softmax(scores), dGates[token]));
}

export function sortByExpert(choices: Uint32Array, experts: number): { slots: Uint32Array; offsets: Uint32Array } {
  const slots = new Uint32Array(choices.length);
  const sorted = range(choices.length).sort((a, b) => choices[a] - choices[b]);
  for (const [slot, assignment] of sorted.entries()) slots[assignment] = slot;
  const offsets = Uint32Array.from(range(experts + 1), (expert) => choices.filter((other) => other < expert).length);
  return { slots, offsets };
}

/** y[t] = Σ gate · W_expert x[t]: a mixture in which each expert is one square matrix. Nothing is sorted. */
export function mixture(x: Matrix, routes: Route[], weights: Matrix[]): Matrix {
  return mapEntries(x, (_, token, i) => {
    const { experts, gates } = routes[token];
    return sumOver(experts.length, (pick) => gates[pick] * dot(weights[experts[pick]][i], x[token]));
  });
}

export function mixtureGradients(
  x: Matrix,
  routes: Route[],
  weights: Matrix[],
  dY: Matrix,
): { dX: Matrix; dGates: Matrix; dWeights: Matrix[] } {
  const dX = mapEntries(x, () => 0);
  const dGates = tabulate(x.length, weights.length, () => 0);
  const dWeights = weights.map((weight) => mapEntries(weight, () => 0));
  for (const [token, { experts, gates }] of routes.entries()) {
    for (const [pick, expert] of experts.entries()) {
      dGates[token][expert] = sumOver(dY[token].length, (i) => dY[token][i] * dot(weights[expert][i], x[token]));
      for (const [i, dOutput] of dY[token].entries()) {
        for (const [j, input] of x[token].entries()) {
          dX[token][j] += gates[pick] * dOutput * weights[expert][i][j];
          dWeights[expert][i][j] += gates[pick] * dOutput * input;
        }
      }
    }
  }
  return { dX, dGates, dWeights };
}

/** The balance loss of one sequence (see balance.ts), as each token's part of it, and its gradient. */
export function balanceLoss(logits: Matrix, routes: Route[]): { loads: Vector; losses: Vector; dLogits: Matrix } {
  const experts = logits[0].length;
  const picks = routes.flatMap((route) => route.experts);
  const realTokens = routes.filter((route) => route.experts.length > 0).length;
  const loads = range(experts).map((expert) => picks.filter((pick) => pick === expert).length);
  // The loss is linear in p, so these slopes give both it and its gradient.
  const dP = routes.map((route) =>
    loads.map((load) => (route.experts.length > 0 ? (experts * (load / picks.length)) / realTokens : 0)),
  );
  const p = logits.map(softmax);
  return {
    loads,
    losses: p.map((row, token) => dot(row, dP[token])),
    dLogits: p.map((row, token) => softmaxGradient(row, dP[token])),
  };
}

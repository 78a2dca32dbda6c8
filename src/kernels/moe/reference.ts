import { NONE, range } from "../kernel.ts";
import { dot, type Matrix, mapEntries, softmax, softmaxGradient, sumOver, tabulate, type Vector } from "../matrix.ts";

/** The experts that one token picks, best first, and its gate for each. Padding picks none. */
export interface Route {
  experts: number[];
  gates: Vector;
}

export function routeTopK(logits: Matrix, segments: Uint32Array, topK: number): Route[] {
  return logits.map((scores, token) => {
    // The sort is stable, so a tie goes to the lower expert.
    const ranked = range(scores.length).sort((a, b) => scores[b] - scores[a]);
    const experts = segments[token] === NONE ? [] : ranked.slice(0, topK);
    return { experts, gates: softmax(experts.map((expert) => scores[expert])) };
  });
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
): { dX: Matrix; dLogits: Matrix; dWeights: Matrix[] } {
  const dX = mapEntries(x, () => 0);
  const dLogits = tabulate(x.length, weights.length, () => 0);
  const dWeights = weights.map((weight) => mapEntries(weight, () => 0));
  for (const [token, { experts, gates }] of routes.entries()) {
    const dGates = experts.map((expert) =>
      sumOver(dY[token].length, (i) => dY[token][i] * dot(weights[expert][i], x[token])),
    );
    const dPicked = softmaxGradient(gates, dGates);
    for (const [pick, expert] of experts.entries()) {
      dLogits[token][expert] = dPicked[pick];
      for (const [i, dOutput] of dY[token].entries()) {
        for (const [j, input] of x[token].entries()) {
          dX[token][j] += gates[pick] * dOutput * weights[expert][i][j];
          dWeights[expert][i][j] += gates[pick] * dOutput * input;
        }
      }
    }
  }
  return { dX, dLogits, dWeights };
}

/** For one sequence: E · Σ_e share_e · mean_t p[t, e] over its real tokens, as each token's part, and its gradient. */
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

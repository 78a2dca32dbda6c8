/**
 * The feed-forward block of a mixture of experts (MoE), which mixtral.ts explains. The families that have one differ in
 * their names and in how a router chooses, so each gives those, and this file does the rest.
 */
import { InputError } from "../../errors.ts";
import { positive, withRole } from "../../fields.ts";
import { isTraining } from "../../graph/autodiff.ts";
import type { Totals } from "../../graph/metric-accumulator.ts";
import { swiglu } from "../../graph/ops/activation.ts";
import { expertLoads, type Routing, routeTopK, withinCapacity } from "../../graph/ops/moe.ts";
import type { Scope } from "../../graph/scope.ts";
import type { Tensor } from "../../graph/tensor.ts";
import { empty, launch } from "../../graph/trace.ts";
import { chosenIdsKernel } from "../../kernels/moe/routing.ts";
import { detach } from "../../nn/elementwise.ts";
import { reshape } from "../../nn/shapes.ts";
import { asIds } from "../../nn/values.ts";
import { range, sum } from "../../util/math.ts";
import type { ArchitectureMetrics } from "../architecture.ts";
import type { Block } from "./attention.ts";
import { type DecoderConfig, residualStd } from "./config.ts";

export type MixtureConfig = DecoderConfig & {
  experts: number;
  topK: number;
  auxLoss?: number;
  capacityFactor?: number;
};

/** In training, an expert takes at most this many times its even share of a sequence. Without it, no token is dropped. */
export const capacityFactor = withRole("choice", positive.optional());

/** What each expert's gate, up and down projections are called. */
export type ExpertNames = readonly [gate: string, up: string, down: string];

export const EXPERT_NAMES: ExpertNames = ["gate_proj", "up_proj", "down_proj"];

interface Mixture {
  layer: number;
  /** The inner width of each expert. */
  ffn: number;
  names?: ExpertNames;
  /** Chooses each token's experts from the router's logits, [tokens, experts]. `segments` marks the padding. */
  route(logits: Tensor, segments: Tensor): Routing;
  /** Is given the experts' loads, [sequences, experts]. */
  onLoads?(loads: Tensor): void;
}

/** [tokens, hidden] → [tokens, hidden]. Each expert is a SwiGLU MLP. */
export function sparseMixture(scope: Scope, config: MixtureConfig, mixture: Mixture): Block {
  const { hidden, experts, auxLoss, capacityFactor: factor, initStd } = config;
  const { layer, ffn, names: [gate, up, down] = EXPERT_NAMES, route, onLoads } = mixture;
  const router = scope.linear({ from: hidden, to: { gate: experts }, std: initStd });
  // Under expert parallelism, `ids` are only this rank's experts. `rows` has a copy of each token for each of its
  // experts, sorted by expert, and `offsets` says where each expert's rows begin.
  const mix = scope.mixture(experts, (ids) => {
    const expand = scope
      .at("experts")
      .expertLinear(ids, { from: hidden, to: { [gate]: ffn, [up]: ffn }, std: initStd });
    const contract = scope
      .at("experts")
      .expertLinear(ids, { from: ffn, to: { [down]: hidden }, std: residualStd(config) });
    return (rows, offsets) => contract(swiglu(expand(rows, offsets)), offsets); // [tokens · topK, hidden]
  });
  return (x, { segments, mask, shape }) =>
    mix(x, (tokens) => {
      const routing = route(router(tokens), segments);
      const loads = expertLoads(routing, shape.sequences);
      scope.report(`loads ${layer}`, loads);
      if (auxLoss !== undefined)
        scope.report("balance", scope.balanceLoss(routing, loads, auxLoss / shape.globalSequences));
      onLoads?.(loads);
      // Which token is dropped depends on the tokens after it, which generation does not have. So only training drops any.
      if (factor === undefined || !isTraining()) return routing;
      const kept = withinCapacity(routing, {
        factor,
        mask,
        gather: (rows) => scope.wholeSequences(rows, shape.sequences),
      });
      scope.report("kept loads", expertLoads(kept, shape.sequences));
      return kept;
    });
}

/**
 * Routing with gates of the family's own. Each token takes the `topK` experts with the highest `scores`, and `gatesOf`
 * turns those choices, [tokens, topK], into their f32 weights. Only the gates have a gradient.
 */
export function routeByScores(
  scores: Tensor,
  segments: Tensor,
  topK: number,
  gatesOf: (chosen: Tensor) => Tensor,
): Routing {
  const routing = routeTopK(detach(scores), segments, topK);
  const ids = empty("the chosen experts' ids", [routing.spec.tokens, topK]);
  launch(chosenIdsKernel(routing.spec), { choices: routing.choices, ids });
  return { ...routing, logits: scores, gates: reshape(gatesOf(asIds(ids, routing.spec.experts)), [-1]) };
}

export function checkTopK({ topK, experts }: MixtureConfig): void {
  if (topK > experts) throw new InputError(`model.topK (${topK}) cannot exceed model.experts (${experts}). Lower it.`);
}

/** An expert's load is the number of tokens that were sent to it. */
export function mixtureMetrics(
  totals: Totals,
  { layers }: DecoderConfig,
  globalSequences: number,
): ArchitectureMetrics {
  const loadsByLayer = range(layers).map((layer) => totals[`loads ${layer}`] ?? []); // A dense layer has none.
  const sparseLayers = loadsByLayer.filter((loads) => loads.length > 0).length;
  const expertShares = loadsByLayer.map((loads) => {
    const assignments = sum(loads);
    return loads.map((load) => Number((load / Math.max(assignments, 1)).toFixed(4)));
  });
  const [assigned, kept] = [sum(loadsByLayer.flat()), totals["kept loads"]];
  return {
    ...(kept && { droppedShare: (assigned - sum(kept)) / Math.max(assigned, 1) }),
    ...(totals.balance && { auxLoss: totals.balance[0] / sparseLayers / globalSequences }),
    ...(sparseLayers > 0 && { expertShares }),
  };
}

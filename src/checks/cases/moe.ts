import { Mask } from "../../graph/ops/attention.ts";
import { linear } from "../../graph/ops/linear.ts";
import { balanceLoss, expertLoads, mixExperts, routeTopK, sortByExpert, withinCapacity } from "../../graph/ops/moe.ts";
import { NONE } from "../../kernels/kernel.ts";
import { type Matrix, mapEntries, plus } from "../../kernels/matrix.ts";
import * as reference from "../../kernels/moe/reference.ts";
import { range } from "../../util/math.ts";
import { type Case, defineCase, MANY_ROWS, MANY_TERMS } from "../case.ts";
import { keepGradient, seedGradient, weightOf } from "../gradients.ts";
import type { Random } from "../random.ts";

/** `passedOver` is the number of experts that a token does not pick. */
const TYPICAL = { sequences: 2, length: 19, topK: 2, passedOver: 3, percentPadding: 20, hasTies: 0, hasIdleExpert: 0 };
const RANGES = { sequences: [1, 3], length: [1, 30], topK: [1, 3], passedOver: [0, 7] } as const;
const EXAMPLES = [
  { name: "an expert with no tokens", sizes: { hasIdleExpert: 1 } },
  { name: "tied logits", sizes: { hasTies: 1 } },
  { name: "nothing but padding", sizes: { length: 3, percentPadding: 100 } },
];

const IDLE_EXPERT = 1;
const BALANCE_WEIGHT = 0.75;

function routerInputs(sizes: typeof TYPICAL, random: Random): { logits: Matrix; segments: Uint32Array } {
  const tokens = sizes.sequences * sizes.length;
  const logits = mapEntries(random.matrix(tokens, sizes.topK + sizes.passedOver), (logit, _, expert) => {
    if (sizes.hasIdleExpert && expert === IDLE_EXPERT) return -100;
    // Some experts are favoured, since under an even load the balance loss's gradient cancels to mere rounding.
    const favoured = Math.fround(logit + (expert % 3) / 2);
    return sizes.hasTies ? Math.round(favoured) : favoured;
  });
  return { logits, segments: random.sprinkle(new Uint32Array(tokens), NONE, sizes.percentPadding) };
}

function cutInto<T>(count: number, items: T[]): T[][] {
  const size = items.length / count;
  return range(count).map((part) => items.slice(part * size, (part + 1) * size));
}

const routing = defineCase({
  name: "MoE routing",
  tunables: ["loads"],
  typical: TYPICAL,
  ranges: { ...RANGES, length: [1, 300] },
  examples: [...EXAMPLES, { name: "200,000 assignments", sizes: { length: MANY_TERMS / 4 }, isSlow: true }],
  inputs: routerInputs,
  trace({ topK }, { logits, segments }, results) {
    const routed = routeTopK(logits, segments, topK);
    Object.assign(results, { choices: routed.choices }, sortByExpert(routed));
  },
  reference({ topK, passedOver }, { logits, segments }) {
    const routes = reference.routeTopK(logits, segments, topK);
    const choices = Uint32Array.from(routes.flatMap(({ experts }) => range(topK).map((pick) => experts[pick] ?? NONE)));
    return { choices, ...reference.sortByExpert(choices, topK + passedOver) };
  },
});

const capacity = defineCase({
  name: "MoE capacity",
  tunables: ["rows"],
  typical: { ...TYPICAL, length: 41, percent: 90 },
  ranges: { ...RANGES, percent: [10, 200] },
  // With one expert for each token, every gate is 1.
  examples: [...EXAMPLES, { name: "nothing but ties", sizes: { topK: 1 } }],
  inputs(sizes, random) {
    const { logits, segments } = routerInputs(sizes, random);
    // Whole logits make equal gates exactly equal, and leave the others far apart.
    const positions = segments.map((_, token) => token % sizes.length);
    return { logits: mapEntries(logits, Math.round), segments, positions };
  },
  trace({ sequences, topK, percent }, { logits, segments, positions }, results) {
    const mask = new Mask(sequences, true, { segments, positions });
    const limit = { factor: percent / 100, mask, gather: (rows: typeof logits) => rows };
    results.choices = withinCapacity(routeTopK(logits, segments, topK), limit).choices;
  },
  reference({ sequences, length, topK, passedOver, percent }, { logits, segments }) {
    const quota = Math.ceil((percent * topK * length) / (100 * (topK + passedOver)));
    const routes = cutInto(sequences, reference.routeTopK(logits, segments, topK));
    return { choices: Uint32Array.from(routes.flatMap((own) => reference.withinCapacity(own, topK, quota))) };
  },
});

const mixture = defineCase({
  name: "MoE mixture",
  tunables: ["rows"],
  typical: { ...TYPICAL, width: 13 },
  ranges: { ...RANGES, width: [2, 40] },
  examples: [
    ...EXAMPLES,
    {
      name: "rows longer than a workgroup",
      sizes: { sequences: 1, length: 4, passedOver: 1, width: 133 },
      only: ["tree-32"],
    },
    { name: "70,000 rows", sizes: { length: MANY_ROWS / 4, width: 2 }, only: ["thread"], isSlow: true },
  ],
  inputs(sizes, random) {
    const { sequences, length, topK, passedOver, width } = sizes;
    return {
      ...routerInputs(sizes, random),
      x: random.matrix(sequences * length, width),
      dY: random.matrix(sequences * length, width),
      weights: random.matrix((topK + passedOver) * width, width, { deviation: 1 / Math.sqrt(width) }),
      dWeights: random.matrix((topK + passedOver) * width, width),
    };
  },
  trace({ topK }, { logits, segments, x, dY, weights, dWeights }, results) {
    keepGradient(x, results, "dX");
    keepGradient(logits, results, "dLogits");
    const routed = routeTopK(logits, segments, topK);
    const y = mixExperts(x, routed, (rows, offsets) => linear(rows, weightOf(weights, dWeights), offsets));
    seedGradient(y, dY);
    Object.assign(results, { y, dWeights });
  },
  reference({ topK, passedOver }, { logits, segments, x, dY, weights, dWeights }) {
    const routes = reference.routeTopK(logits, segments, topK);
    const experts = cutInto(topK + passedOver, weights);
    const gradients = reference.mixtureGradients(x, routes, experts, dY);
    return {
      dX: gradients.dX,
      dLogits: reference.topKGradient(routes, gradients.dGates),
      y: reference.mixture(x, routes, experts),
      dWeights: plus(dWeights, gradients.dWeights.flat()),
    };
  },
});

const balance = defineCase({
  name: "MoE balance loss",
  tunables: ["rows"],
  typical: { ...TYPICAL, length: 151 },
  ranges: RANGES,
  examples: [
    ...EXAMPLES,
    {
      name: "200,000 assignments in a sequence",
      sizes: { sequences: 1, length: MANY_TERMS / 2, hasIdleExpert: 1 },
      only: ["thread"],
      isSlow: true,
    },
  ],
  inputs: routerInputs,
  trace({ sequences, topK }, { logits, segments }, results) {
    keepGradient(logits, results, "dLogits");
    const routed = routeTopK(logits, segments, topK);
    results.loads = expertLoads(routed, sequences);
    results.losses = balanceLoss(routed, results.loads, BALANCE_WEIGHT);
  },
  reference({ sequences, topK }, { logits, segments }) {
    const routes = cutInto(sequences, reference.routeTopK(logits, segments, topK));
    const parts = cutInto(sequences, logits).map((scores, sequence) => reference.balanceLoss(scores, routes[sequence]));
    return {
      loads: parts.map(({ loads }) => loads),
      losses: parts.flatMap(({ losses }) => losses.map((loss) => [loss])),
      dLogits: parts.flatMap(({ dLogits }) => mapEntries(dLogits, (slope) => BALANCE_WEIGHT * slope)),
    };
  },
});

export const MOE_CASES: Case[] = [routing, capacity, mixture, balance];

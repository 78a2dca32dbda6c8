/**
 * A sparse mixture of experts (MoE) has several feed-forward blocks, the experts, and computes each token with only a
 * few of them. So a model gains weights without doing more arithmetic for a token. A router scores the experts, and
 * gives each chosen one a weight, its gate:
 *
 *   y[t] = Σ gate[t, e] · expert_e(x[t]), over the experts e that token t is assigned to
 *
 * A simple PyTorch version loops over the experts. Here the assignments are sorted by expert, so that one grouped
 * matmul runs them all. With three tokens, three experts and two experts for each token:
 *
 *   route     t0 → e0, e2     t1 → e0, e1     t2 → e0, e2
 *   spread    rows  t0 t1 t2 | t1 | t0 t2     offsets  0 3 4 6
 *   experts         e0       | e1 | e2
 *   combine   y[t0] = gate · row 0 + gate · row 4, and so on
 *
 * The rows always have room for every assignment, however uneven the loads are. So shapes are static, and yet no token
 * is dropped, unless `withinCapacity` limits the experts. The choice of experts has no gradient, and the router learns through the gates.
 *
 * Shazeer et al. 2017, "Outrageously Large Neural Networks: The Sparsely-Gated Mixture-of-Experts Layer",
 * arXiv:1701.06538.
 * Gale et al. 2022, "MegaBlocks: Efficient Sparse Training with Mixture-of-Experts", arXiv:2211.15841.
 */
import { balanceKernel, expertLoadKernel, loadParts } from "../../kernels/moe/balance.ts";
import { capacityKernel, gateTableKernel, gateTableWidth } from "../../kernels/moe/capacity.ts";
import {
  affinityGradientKernel,
  affinityKernel,
  expertChoiceKernel,
  mostAssignments,
} from "../../kernels/moe/expert-choice.ts";
import { combineGradientKernel, combineKernel, spreadKernel } from "../../kernels/moe/permute.ts";
import { type RoutingSpec, topKGradientKernel, topKKernel } from "../../kernels/moe/routing.ts";
import { sortCountKernel, sortCounts, sortPlaceKernel } from "../../kernels/moe/sort.ts";
import { roundUp } from "../../util/math.ts";
import { addGradient, computeGradient, onBackward } from "../autodiff.ts";
import { Operands, sizeLike } from "../operands.ts";
import { rowsOf, type Tensor, widthOf } from "../tensor.ts";
import { currentTuning, empty, emptyLike, launch } from "../trace.ts";
import type { Mask } from "./attention.ts";
import { sumRows } from "./reduce.ts";

export interface Routing {
  spec: RoutingSpec;
  /** [tokens, experts]: the router's scores. */
  logits: Tensor;
  /** [tokens · topK]: each assignment's expert, or NONE if it is unused. */
  choices: Tensor;
  /** [tokens · topK]: each assignment's weight in its token's sum. */
  gates: Tensor;
  /** The most assignments that can be in use. */
  capacity: number;
  /** The most assignments that one expert can get. By default that is one for each token. */
  expertCapacity?: number;
}

/**
 * Runs the experts on rows that are sorted by expert. Expert e has the rows from offsets[e] up to offsets[e + 1], and
 * never more than `expertCapacity` of them.
 */
export type Experts = (rows: Tensor, offsets: Tensor, expertCapacity?: number) => Tensor;

/**
 * Top-k routing, as in Mixtral. Each token takes the `topK` experts with the highest logits, and its gates are the
 * softmax of those logits. A padding token, which `segments` marks, takes no expert.
 */
export function routeTopK(logits: Tensor, segments: Tensor, topK: number): Routing {
  const check = new Operands("Routing");
  check.floats("its logits", logits);
  check.integers("its segments", segments, rowsOf(logits));
  check.count("topK", topK);
  check.require(topK <= widthOf(logits), `topK to be at most the ${widthOf(logits)} experts`, topK);
  const spec = { tokens: rowsOf(logits), experts: widthOf(logits), topK };
  const choices = empty("the chosen experts", [spec.tokens * topK], "u32");
  const gates = empty("the gates", [spec.tokens * topK]);
  launch(topKKernel(spec), { logits, segments, choices, gates });
  onBackward([gates], ([dGates]) => {
    computeGradient(logits, "the router's gradient", (dLogits) => {
      launch(topKGradientKernel(spec), { choices, gates, d_gates: dGates, d_logits: dLogits });
    });
  });
  return { spec, logits, choices, gates, capacity: spec.tokens * topK };
}

export interface Capacity {
  /** An expert's quota, over what it would get of a sequence under an even load. */
  factor: number;
  /** Says where this rank's tokens lie in their sequences. */
  mask: Mask;
  /** Turns a row for each of this rank's tokens into a row for each token of the whole sequences. */
  gather(rows: Tensor): Tensor;
}

/**
 * Drops the assignments that overflow an expert's quota. The quota is for a whole sequence, and not for a rank's
 * micro-batch as in Megatron, so that the layout does not change which tokens are dropped.
 */
export function withinCapacity(routing: Routing, { factor, mask, gather }: Capacity): Routing {
  const [{ spec, choices, gates }, { sequences }] = [routing, mask.shape];
  const { segments, positions } = mask.queries;
  const table = empty("the table of gates", [spec.tokens, gateTableWidth(spec.experts)]);
  launch(gateTableKernel(spec), { choices, gates, segments, positions, table });
  const whole = gather(table);
  const length = rowsOf(whole) / sequences;
  // A decimal factor may come out a hair above a whole number.
  const quota = Math.min(length, Math.ceil((factor * spec.topK * length) / spec.experts - 1e-9) || 1);
  const kept = emptyLike("the assignments that are kept", choices);
  launch(capacityKernel({ ...spec, sequences, length, quota }, currentTuning()), { choices, table, whole, kept });
  const expertCapacity = Math.min(spec.tokens, sequences * quota);
  const capacity = Math.min(routing.capacity, spec.experts * expertCapacity);
  return { ...routing, choices: kept, capacity, expertCapacity };
}

export interface ExpertChoice {
  /**
   * Says which tokens form a sample. Its queries are this rank's tokens, and its keys are those of the whole sequences.
   * Each token's position is its index in its sequence.
   */
  samples: Mask;
  /** The most samples in a sequence. */
  perSequence: number;
  /** How many experts take a token, on average. */
  capacity: number;
  /** Turns a row for each of this rank's tokens into a row for each token of the whole sequences. */
  gather(rows: Tensor): Tensor;
}

/**
 * Expert-choice routing. Each expert takes the tokens of each sample that suit it best, so the loads are even with no
 * balance loss. A token's gates are its affinities, which are the softmax of its logits over all the experts.
 *
 * Zhou et al. 2022, "Mixture-of-Experts with Expert Choice Routing", arXiv:2202.09368.
 */
export function routeByExpertChoice(logits: Tensor, { samples, perSequence, capacity, gather }: ExpertChoice): Routing {
  new Operands("Routing").floats("its logits", logits, { rows: widthOf(samples.queries.positions) });
  const [tokens, experts] = logits.shape;
  const spec = { tokens, experts, capacity, sequences: samples.shape.sequences, length: samples.shape.keyLength };
  const own = empty("the affinities", logits.shape);
  const choices = empty("the chosen tokens", [tokens * experts], "u32");
  const gates = empty("the gates", [tokens * experts]);
  launch(affinityKernel(spec), { logits, affinities: own });
  const where = { places: samples.queries.positions, ranges: samples.keyRanges("queries") };
  launch(expertChoiceKernel(spec, currentTuning()), { affinities: gather(own), ...where, choices, gates });
  onBackward([gates], ([dGates]) => {
    computeGradient(logits, "the router's gradient", (dLogits) => {
      launch(affinityGradientKernel(spec), { gates, d_gates: dGates, d_logits: dLogits });
    });
  });
  return {
    spec: { tokens, experts, topK: experts },
    logits,
    choices,
    gates,
    capacity: mostAssignments(spec, perSequence),
  };
}

/** A counting sort. `slots` is each assignment's row in the sorted order, and `offsets` is each expert's first row. */
export function sortByExpert({ spec, choices }: Routing): { slots: Tensor; offsets: Tensor } {
  const sort = { assignments: widthOf(choices), experts: spec.experts };
  const counts = empty("the sort's counts", [sortCounts(sort)], "u32");
  const slots = empty("the assignments' rows", choices.shape, "u32");
  const offsets = empty("the experts' offsets", [spec.experts + 1], "u32");
  launch(sortCountKernel(sort), { choices, counts });
  launch(sortPlaceKernel(sort), { choices, counts, slots, offsets });
  return { slots, offsets };
}

/**
 * Sorts copies of the tokens x [tokens, width] by expert, runs the experts, and sums each token's results by its gates.
 * Spreading and combining are each other's gradient, apart from the gates.
 */
export function mixExperts(x: Tensor, routing: Routing, experts: Experts): Tensor {
  const check = new Operands("A mixture of experts");
  check.floats("its input", x, { rows: routing.spec.tokens });
  const { choices, gates, capacity, expertCapacity = routing.spec.tokens } = routing;
  const { slots, offsets } = sortByExpert(routing);
  const spec = { tokens: rowsOf(x), topK: routing.spec.topK, width: widthOf(x), capacity };

  const sorted = emptyLike("the experts' inputs", x, [capacity, spec.width]);
  launch(spreadKernel(spec), { x, slots, rows: sorted });
  onBackward([sorted], ([dSorted]) => {
    computeGradient(x, "the mixture's gradient", (dX) => {
      launch(combineKernel(spec, false), { rows: dSorted, choices, slots, gates: undefined, y: dX });
    });
  });

  const rows = experts(sorted, offsets, expertCapacity);
  check.floats("what the experts return", rows, sizeLike(sorted));
  const y = emptyLike("the mixture", x);
  launch(combineKernel(spec, true), { rows, choices, slots, gates, y });
  onBackward([y], ([dY]) => {
    const dRows = emptyLike("the experts' gradient", rows);
    const dGates = empty("the gates' gradient", gates.shape);
    const kernel = combineGradientKernel(spec, currentTuning());
    launch(kernel, { rows, choices, slots, gates, d_y: dY, d_rows: dRows, d_gates: dGates });
    addGradient(rows, () => dRows);
    addGradient(gates, () => dGates);
  });
  return y;
}

/** How many assignments each expert got, [sequences, experts]. */
export function expertLoads({ spec, choices }: Routing, sequences: number): Tensor {
  new Operands("Counting loads").count("the tokens of a sequence", spec.tokens / sequences);
  const loads = empty("the experts' loads", [sequences, spec.experts]);
  const parts = loadParts({ ...spec, sequences });
  const counts = parts > 1 ? empty("partial loads", [parts, sequences * roundUp(spec.experts, 4)]) : loads;
  launch(expertLoadKernel({ ...spec, sequences }, currentTuning()), { choices, loads: counts });
  if (parts > 1) sumRows(counts, loads);
  return loads;
}

/**
 * The load-balancing loss. Left alone, a router comes to favour a few experts, and the rest stop learning. For one
 * sequence and E experts, the loss is E · Σ f[e] · p[e], where f[e] is expert e's fraction of the assignments and p[e]
 * is its mean probability under the router. It is 1 when the loads are even, and only p has a gradient.
 *
 * This returns each token's part of its sequence's loss, [tokens, 1]. Their sum times `weight` joins the objective.
 *
 * Fedus et al. 2021, "Switch Transformers: Scaling to Trillion Parameter Models with Simple and Efficient Sparsity",
 * arXiv:2101.03961.
 */
export function balanceLoss({ spec, logits, choices }: Routing, loads: Tensor, weight: number): Tensor {
  new Operands("The balance loss").floats("its loads", loads, { width: spec.experts });
  const losses = empty("the balance loss", [spec.tokens, 1]);
  const dLogits = empty("the balance loss's gradient", logits.shape);
  const kernel = balanceKernel({ ...spec, sequences: rowsOf(loads) }, weight);
  launch(kernel, { logits, choices, loads, losses, d_logits: dLogits });
  if (weight > 0) onBackward([], () => addGradient(logits, () => dLogits));
  return losses;
}

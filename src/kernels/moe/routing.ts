/**
 * Top-k routing for a mixture of experts (MoE). An MoE layer has several MLPs, its experts, and sends each token to
 * only k of them. So its parameters grow with the number of experts, while its work for each token does not. The
 * kernels are:
 *
 *   routing.ts    the router's logits → each token's k experts, and a weight (gate) for each
 *   capacity.ts   drops the assignments that overflow an expert, if it has a limit
 *   sort.ts       orders those assignments by expert
 *   permute.ts    copies tokens into that order, for a grouped matmul (matmul/tiles.ts), and sums the results back
 *   balance.ts    a loss that keeps the experts evenly used
 *
 * The gates are a softmax over the chosen logits alone, as in Mixtral. The choice has no gradient, so the router learns
 * through the gates. With k = 2:
 *
 *   logits [0.5, 2.0, −1.0, 1.0]   →   choices [1, 3],   gates = softmax([2.0, 1.0]) = [0.73, 0.27]
 *
 * Token t's j-th pick is assignment number t · topK + j, and `choices` and `gates` have an entry for each assignment.
 *
 * Shazeer et al. 2017, "Outrageously Large Neural Networks: The Sparsely-Gated Mixture-of-Experts Layer",
 * arXiv:1701.06538.
 * Jiang et al. 2024, "Mixtral of Experts", arXiv:2401.04088.
 */
import { type Kernel, oneThreadEach, quadsIn } from "../kernel.ts";

export interface RoutingSpec {
  tokens: number;
  experts: number;
  topK: number;
}

/** WGSL that reads the router's logits. It needs the sizes `experts` and `quads`. */
export const ROUTER_LOGITS = /* wgsl */ `
  // The padding of a row becomes FLOOR, so that a softmax gives it no weight.
  fn logits_at(token: u32, quad: u32) -> vec4f {
    return select(vec4f(FLOOR), load_logits(token * params.quads + quad), columns_of(quad) < vec4u(params.experts));
  }

  fn max_logit_of(token: u32) -> f32 {
    var maxima = vec4f(FLOOR);
    for (var quad = 0u; quad < params.quads; quad++) { maxima = max(maxima, logits_at(token, quad)); }
    return max(max(maxima.x, maxima.y), max(maxima.z, maxima.w));
  }`;

/** Picks the highest logits, ties going to the lower expert, and takes a softmax over them. Padding picks NONE. */
export function topKKernel(spec: RoutingSpec): Kernel<"logits" | "segments" | "choices" | "gates"> {
  const { tokens, experts, topK } = spec;
  return {
    name: "moe-top-k",
    buffers: { logits: "read quads", segments: "read ints", choices: "write ints", gates: "update floats" },
    sizes: { experts, top_k: topK, quads: quadsIn(experts) },
    grid: oneThreadEach(tokens),
    code: () => /* wgsl */ `
      struct Pick { logit: f32, expert: u32 }

      fn outranks(left: Pick, right: Pick) -> bool {
        return left.logit > right.logit || (left.logit == right.logit && left.expert < right.expert);
      }

      // One invocation owns one token. Each round picks the best of the experts that rank below the previous pick. The
      // first pick has the highest logit, so the softmax's maximum never changes after the first round.
      fn run(token: u32) {
        let first = token * params.top_k;
        let is_padding = load_segments(token) == NONE;
        var previous = Pick(-FLOOR, 0);
        var max_logit = FLOOR;
        var total = 0.0;
        for (var pick = first; pick < first + params.top_k; pick++) {
          var best = Pick(FLOOR, NONE);
          for (var expert = 0u; expert < params.experts; expert++) {
            let candidate = Pick(load_logits(token * params.quads + expert / 4)[expert % 4], expert);
            if (outranks(previous, candidate) && outranks(candidate, best)) { best = candidate; }
          }
          previous = best;
          max_logit = max(max_logit, best.logit);
          total += exp(best.logit - max_logit);
          store_gates(pick, exp(best.logit - max_logit));
          store_choices(pick, select(best.expert, NONE, is_padding));
        }
        for (var pick = first; pick < first + params.top_k; pick++) { store_gates(pick, load_gates(pick) / total); }
      }`,
    flops: tokens * experts * topK,
  };
}

/** The choices as [tokens, topK] floats, which is how shardlab/nn holds ids. Padding's NONE becomes the last expert. */
export function chosenIdsKernel({ tokens, experts, topK }: RoutingSpec): Kernel<"choices" | "ids"> {
  return {
    name: "moe-chosen-ids",
    buffers: { choices: "read ints", ids: "write quads" },
    sizes: { experts, top_k: topK, quads: quadsIn(topK) },
    grid: oneThreadEach(tokens * quadsIn(topK)),
    code: () => /* wgsl */ `
      // One invocation owns one quad of a token's ids.
      fn run(task: u32) {
        let quad = task % params.quads;
        let at = task / params.quads * params.top_k + min(columns_of(quad), vec4u(params.top_k - 1));
        let chosen = vec4u(load_choices(at.x), load_choices(at.y), load_choices(at.z), load_choices(at.w));
        store_ids(task, trim(vec4f(min(chosen, vec4u(params.experts - 1))), quad, params.top_k));
      }`,
    flops: 0,
  };
}

export function topKGradientKernel(spec: RoutingSpec): Kernel<"choices" | "gates" | "d_gates" | "d_logits"> {
  const { tokens, experts, topK } = spec;
  return {
    name: "moe-top-k-dlogits",
    buffers: { choices: "read ints", gates: "read floats", d_gates: "read floats", d_logits: "write quads" },
    sizes: { top_k: topK, quads: quadsIn(experts) },
    grid: oneThreadEach(tokens * quadsIn(experts)),
    code: () => /* wgsl */ `
      // One invocation owns one quad of a token's logits. Only the picked logits have a gradient, which is the
      // softmax's: gate · (d_gate − Σ gate · d_gate).
      fn run(task: u32) {
        let first = task / params.quads * params.top_k;
        var gates = vec4f(0);
        var d_gates = vec4f(0);
        var mean = 0.0;
        for (var pick = first; pick < first + params.top_k; pick++) {
          let is_picked = columns_of(task % params.quads) == vec4u(load_choices(pick));
          let gate = load_gates(pick);
          let d_gate = load_d_gates(pick);
          gates = select(gates, vec4f(gate), is_picked);
          d_gates = select(d_gates, vec4f(d_gate), is_picked);
          mean += gate * d_gate;
        }
        store_d_logits(task, gates * (d_gates - mean));
      }`,
    flops: tokens * experts * topK,
  };
}

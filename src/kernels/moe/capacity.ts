/**
 * Expert capacity. An expert takes at most a quota of each sequence's tokens, which bounds its buffers and its work. If
 * more tokens chose it, those with the lowest gates are dropped: they skip that expert, and their other gates stay as they
 * are. With a quota of two, and a token's gate for each expert that it chose:
 *
 *   token   expert 0        expert 1
 *   A       0.9             ·
 *   B       0.5  dropped    0.5
 *   C       0.7             0.3
 *
 * Nothing is sorted. An assignment is kept if fewer others than the quota outrank it, and a tie goes to the earlier token.
 *
 * Lepikhin et al. 2020, "GShard", arXiv:2006.16668, drops by position. Dropping by gate is Megatron's default.
 */
import { type Kernel, oneThreadEach, quadsIn } from "../kernel.ts";
import { reduction, rowGrid } from "../rows.ts";
import type { Tuning } from "../tuning.ts";
import type { RoutingSpec } from "./routing.ts";

export interface CapacitySpec extends RoutingSpec {
  sequences: number;
  /** The length of a whole sequence. If ranks share the sequences, `tokens` counts only this rank's part of them. */
  length: number;
  quota: number;
}

/** The width of the table of gates. A row has a gate for each expert, and then a quad that says where its token lies. */
export function gateTableWidth(experts: number): number {
  return 4 * (quadsIn(experts) + 1);
}

/** Writes each token's row of that table, with −1 for the experts that it did not choose. */
export function gateTableKernel(spec: RoutingSpec): Kernel<"choices" | "gates" | "segments" | "positions" | "table"> {
  const quads = gateTableWidth(spec.experts) / 4;
  return {
    name: "moe-gate-table",
    buffers: {
      choices: "read ints",
      gates: "read floats",
      segments: "read ints",
      positions: "read ints",
      table: "write quads",
    },
    sizes: { top_k: spec.topK, quads },
    grid: oneThreadEach(spec.tokens * quads),
    code: () => /* wgsl */ `
      // One invocation owns one quad of a token's row.
      fn run(task: u32) {
        let token = task / params.quads;
        let quad = task % params.quads;
        var gates = vec4f(-1);
        for (var pick = token * params.top_k; pick < (token + 1) * params.top_k; pick++) {
          gates = select(gates, vec4f(load_gates(pick)), columns_of(quad) == vec4u(load_choices(pick)));
        }
        let place = vec4f(f32(load_segments(token)), f32(load_positions(token)), 0, 0);
        store_table(task, select(gates, place, quad == params.quads - 1));
      }`,
    flops: 0,
  };
}

/** `kept` is `choices`, with NONE for each assignment that is dropped. `whole` is the table of the whole sequences. */
export function capacityKernel(spec: CapacitySpec, tuning: Tuning): Kernel<"choices" | "table" | "whole" | "kept"> {
  const { tokens, experts, topK, sequences, length, quota } = spec;
  const grid = rowGrid(tuning, tokens * topK, length);
  return {
    name: "moe-capacity",
    buffers: { choices: "read ints", table: "read quads", whole: "read quads", kept: "write ints" },
    sizes: { top_k: topK, quads: gateTableWidth(experts) / 4, length, own_length: tokens / sequences, quota, experts },
    grid,
    code: () => /* wgsl */ `
      ${reduction(grid, "sum")}

      // One task counts the tokens of the sequence that outrank one assignment.
      fn run(pick: u32) {
        let token = pick / params.top_k;
        let choice = load_choices(pick);
        let expert = min(choice, params.experts - 1); // Padding's choice is NONE, and stays so.
        let own = load_table(token * params.quads + expert / 4)[expert % 4];
        let own_place = load_table((token + 1) * params.quads - 1);
        var outranking = 0.0;
        for (var other = lane; other < params.length; other += THREADS_PER_TASK) {
          let row = (token / params.own_length * params.length + other) * params.quads;
          let theirs = load_whole(row + expert / 4)[expert % 4];
          let place = load_whole(row + params.quads - 1);
          let is_earlier = place.x < own_place.x || (place.x == own_place.x && place.y < own_place.y);
          outranking += f32(theirs > own || (theirs == own && is_earlier));
        }
        let standing = reduce_sum(outranking);
        if (lane == 0) { store_kept(pick, select(NONE, choice, standing < f32(params.quota))); }
      }`,
    flops: tokens * topK * length,
  };
}

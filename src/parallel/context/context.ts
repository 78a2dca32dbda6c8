/**
 * Context parallelism (cp). A long sequence's activations may not fit on one device, so each rank holds some of the
 * tokens of every sequence. Only attention looks across tokens, and `parallel.context` chooses how it crosses ranks:
 *
 *   ring.ts      each rank keeps its queries, and the keys and values come past it
 *   ulysses.ts   each rank trades its tokens of all the heads for all the tokens of some heads
 */
import type { Group } from "../../graph/collective.ts";
import type { AttentionInputs } from "../../graph/ops/attention.ts";
import type { Primitives } from "../../graph/primitives.ts";
import { rowsOf, type Tensor, widthOf } from "../../graph/tensor.ts";
import { empty } from "../../graph/trace.ts";
import { evenPart, type Range, range } from "../../util/math.ts";
import { collectivesOf, traceCollective } from "../collectives.ts";
import type { Mesh } from "../mesh.ts";
import { ringAttention } from "./ring.ts";
import { ulyssesAttention } from "./ulysses.ts";

/**
 * The tokens of a sequence that this rank holds. Under a causal mask late tokens cost more than early ones. So the
 * sequence is cut into 2 · cp chunks, and each rank takes one from either end, which is called zigzag sharding.
 * With cp=2, the four chunks go to the ranks 0, 1, 1, 0. Only the ring needs that balance, but Ulysses uses the same
 * cut, so that nothing outside attention depends on the method.
 */
export function ownChunks({ size, index }: Group, length: number): Range[] {
  if (size === 1) return [{ start: 0, count: length }];
  return [evenPart(length, 2 * size, index), evenPart(length, 2 * size, 2 * size - 1 - index)];
}

export function withContextParallelism(inner: Primitives, mesh: Mesh): Primitives {
  const group = mesh.along("cp");
  if (group.size === 1) return inner;
  const { allReduce } = collectivesOf(group, "context");
  return {
    ...inner,
    attention(name) {
      const attend = inner.attention(name);
      const acrossRanks = (inputs: AttentionInputs): Tensor =>
        mesh.layout.context === "ulysses" ? ulyssesAttention(group, inputs, attend) : ringAttention(group, inputs);
      // Cross-attention and a conditioning sequence stay on the rank, since every rank has all of their keys.
      return (inputs) => {
        const { mask, dropout } = inputs;
        if (mask.queries.isWhole) return attend(inputs);
        const placed = { ...inputs, dropout: dropout && { ...dropout, queryShard: group } };
        return mask.keys === mask.queries ? acrossRanks(placed) : attend(placed);
      };
    },
    wholeSequences: (rows, sequences) => gatherSequences(group, rows, sequences),
    // The balance loss multiplies two sums over a whole sequence, so the ranks' loads must be summed first.
    balanceLoss: (routing, loads, weight) => inner.balanceLoss(routing, allReduce(loads), weight),
  };
}

/** Gathers a row for each token from all the ranks, and undoes the zigzag so that each sequence is in order. */
function gatherSequences(group: Group, rows: Tensor, sequences: number): Tensor {
  const whole = empty("the whole sequences' rows", [group.size * rowsOf(rows), widthOf(rows)], rows.dtype);
  // The chunks arrive as [rank, sequence, early or late].
  const order = range(sequences).flatMap((sequence) => {
    const early = range(group.size).map((rank) => 2 * (rank * sequences + sequence));
    return [...early, ...early.toReversed().map((chunk) => chunk + 1)];
  });
  const tensors = { reads: [rows], writes: [whole] };
  traceCollective({ op: "allGather", order, name: "all-gather", group, purpose: "context", ...tensors });
  return whole;
}

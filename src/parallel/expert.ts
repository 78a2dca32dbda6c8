/**
 * Expert parallelism (ep) for a mixture of experts. The experts are most of such a model's weights, so each rank holds
 * only some of them. Each rank routes its own tokens, and two all-to-alls take the tokens to their experts and back.
 * With experts A and B on rank 0, and C and D on rank 1, and each token named for the expert that it picked:
 *
 *            sorted by expert   ──dispatch──▶   at the experts   ──combine──▶   back where they began
 *   rank 0   a₀ c₀ c₀                           a₀ a₁ b₁                        a₀ c₀ c₀
 *   rank 1   a₁ b₁ d₁                           c₀ c₀ d₁                        a₁ b₁ d₁
 *
 * Shapes are static, so the buffers are sized for the worst case, in which all the ranks' tokens pick this rank's
 * experts. Only the rows in use are sent. `model.capacityFactor` makes that case far smaller, by dropping tokens.
 *
 * Lepikhin et al. 2020, "GShard: Scaling Giant Models with Conditional Computation and Automatic Sharding",
 * arXiv:2006.16668.
 */
import { addGradient, onBackward } from "../graph/autodiff.ts";
import type { Group } from "../graph/collective.ts";
import type { Experts } from "../graph/ops/moe.ts";
import type { Primitives } from "../graph/primitives.ts";
import { rowsOf, type Tensor, widthOf } from "../graph/tensor.ts";
import { empty, emptyLike } from "../graph/trace.ts";
import { tagged } from "../graph/weights.ts";
import { range } from "../util/math.ts";
import { traceCollective } from "./collectives.ts";
import type { Mesh } from "./mesh.ts";
import { TAGS } from "./tags.ts";

const ALL_TO_ALL = { name: "all-to-all", purpose: "experts" } as const;

export function withExpertParallelism(inner: Primitives, mesh: Mesh): Primitives {
  const group = mesh.along("ep");
  if (group.size === 1) return inner;
  return {
    ...inner,
    expertLinear: (stacks) => inner.expertLinear(stacks.map((stack) => stack.map((spec) => tagged(spec, TAGS.expert)))),
    mixture(count, build) {
      const own = count / group.size;
      return inner.mixture(count, () => asIfLocal(group, build(range(own).map((index) => group.index * own + index))));
    },
  };
}

/**
 * Makes this rank's experts look like all of them. The gradient of a dispatch is a combine, and the other way round.
 */
function asIfLocal(group: Group, ownExperts: Experts): Experts {
  return (rows, offsets, expertCapacity = rowsOf(rows)) => {
    const own = (widthOf(offsets) - 1) / group.size;
    const room = group.size * Math.min(rowsOf(rows), own * expertCapacity);
    const arrived = dispatch(group, rows, offsets, room);
    const sendBack = (x: Tensor): Tensor => combine(group, x, arrived.counts, rowsOf(rows));
    onBackward([arrived.rows], ([gradient]) => addGradient(rows, () => sendBack(gradient)));
    const results = ownExperts(arrived.rows, arrived.offsets);
    const returned = sendBack(results);
    onBackward([returned], ([gradient]) => addGradient(results, () => dispatch(group, gradient, offsets, room).rows));
    return returned;
  };
}

/**
 * Sends rows that are sorted by expert to their experts' ranks. `allOffsets` says where each expert's rows start.
 * The `rows` that arrive are sorted by local expert and then by sender. `offsets` says where each local expert's start,
 * and `counts` how many each sender gave each expert. `room` is the most rows that can arrive.
 */
function dispatch(
  group: Group,
  sorted: Tensor,
  allOffsets: Tensor,
  room: number,
): Record<"rows" | "offsets" | "counts", Tensor> {
  const own = (widthOf(allOffsets) - 1) / group.size;
  const rows = emptyLike("the tokens that came to the experts", sorted, [room, widthOf(sorted)]);
  const offsets = empty("the local experts' offsets", [own + 1], "u32");
  const counts = empty("the senders' counts", [own * group.size], "u32");
  const [reads, writes] = [
    [sorted, allOffsets],
    [rows, offsets, counts],
  ];
  traceCollective({ ...ALL_TO_ALL, op: "dispatch", group, reads, writes });
  return { rows, offsets, counts };
}

/** Undoes `dispatch`: each row goes back to the rank and the place that it came from. */
function combine(group: Group, rows: Tensor, counts: Tensor, sentRows: number): Tensor {
  const sorted = emptyLike("the tokens that came back", rows, [sentRows, widthOf(rows)]);
  traceCollective({ ...ALL_TO_ALL, op: "combine", group, reads: [rows, counts], writes: [sorted] });
  return sorted;
}

/**
 * How many bytes a collective sends. Among n ranks, with a whole tensor of B bytes, each rank sends:
 *
 *   all-gather, reduce-scatter, all-to-all   B · (n − 1) / n
 *   all-reduce                               twice that, as a reduce-scatter and then an all-gather
 *
 * collective-time.ts works out how long that takes.
 */
import type { CollectiveCall } from "../graph/collective.ts";
import { bytesOf } from "../graph/tensor.ts";
import { sum } from "../util/math.ts";

export interface Traffic {
  /** What this rank sends. */
  bytes: number;
  /** The ranks whose links carry it. */
  ranks: readonly number[];
}

/**
 * The experts' dispatch and combine count as an all-to-all, which assumes that tokens spread evenly over the experts.
 */
export function trafficOf(call: CollectiveCall): Traffic {
  const { ranks, index, size } = call.group;
  const allButOwnPart = (bytes: number): Traffic => ({ ranks, bytes: (bytes * (size - 1)) / size });
  const allRead = sum(call.reads.map(bytesOf));
  switch (call.op) {
    case "allReduce":
      // A sum is a reduce-scatter and an all-gather. For a maximum, each rank sends all its values to every other.
      return allButOwnPart((call.reduce === "sum" ? 2 : size) * allRead);
    case "allGather":
    case "combine":
      return allButOwnPart(bytesOf(call.writes[0]));
    case "reduceScatter":
      return call.counts ? { ranks, bytes: allRead - sum(call.writes.map(bytesOf)) } : allButOwnPart(allRead);
    case "allToAll":
    case "dispatch":
      return allButOwnPart(bytesOf(call.reads[0]));
    case "ringShift":
      // A ring is as slow as its slowest hop. If any hop leaves a node, the one from the last rank to the first does.
      return { ranks: [ranks[size - 1], ranks[0]], bytes: allRead };
    case "send":
    case "receive":
      return { ranks: [ranks[index], call.peer], bytes: call.peer === ranks[index] ? 0 : allRead };
  }
}

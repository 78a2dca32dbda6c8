/**
 * Expert parallelism's two all-to-alls, for ranks on one device. The host never learns the routing, so it need not wait
 * for the GPU. ../expert.ts describes the tensors, and kernels/collectives/experts.ts has a worked example.
 */
import { bytesOf, rowsOf, type Tensor, widthOf } from "../../graph/tensor.ts";
import { launch } from "../../graph/trace.ts";
import {
  arrivedOffsetsKernel,
  countTrafficKernel,
  type ExpertGroup,
  sentCountsKernel,
  sentPlacesKernel,
  takeRowsKernel,
} from "../../kernels/collectives/experts.ts";
import { placeRowsKernel } from "../../kernels/copy/kernel.ts";
import { concatenating, type DeviceWork, type Member, partOf } from "./device-work.ts";

/** Returns the bytes of the counts that each member sends ahead of its rows. */
export function dispatch(work: DeviceWork, members: readonly Member[]): number[] {
  const [sorted, allOffsets] = members[0].collective.reads;
  const [ranks, experts] = [members.length, widthOf(allOffsets) - 1];
  const group = { ranks, own: experts / ranks };
  const { sent, counts, places, findPlaces } = routing(work, group, sorted);
  const offsets = work.scratch("all senders' offsets", [ranks * (experts + 1)], "u32");
  const rowsOfEach = members.map(({ reads }) => reads[0]);
  const offsetsOfEach = members.map(({ reads }) => partOf(reads[1], 0, 4 * (experts + 1)));
  work.copiesIn.push(...concatenating(rowsOfEach, work.locate(sent)));
  work.copiesIn.push(...concatenating(offsetsOfEach, work.locate(offsets)));
  work.kernels(() => {
    launch(sentCountsKernel(group), { offsets, counts });
    for (const [rank, member] of members.entries()) {
      const [arrived, arrivedOffsets] = member.collective.writes;
      findPlaces(member, rank, "dispatch");
      launch(takeRowsKernel(rowsOf(arrived), widthOf(sent)), { x: sent, places, y: arrived });
      launch(arrivedOffsetsKernel(group, rank), { counts, offsets: arrivedOffsets });
    }
  });
  for (const [rank, { writes }] of members.entries()) {
    work.copiesOut.push({ from: partOf(work.locate(counts), 4 * experts * rank, 4 * experts), to: writes[2] });
  }
  return members.map(() => 4 * group.own * (ranks - 1));
}

export function combine(work: DeviceWork, members: readonly Member[]): number[] {
  const { reads, writes } = members[0].collective;
  const [ranks, experts] = [members.length, widthOf(reads[1])];
  const { sent, counts, places, findPlaces } = routing(work, { ranks, own: experts / ranks }, writes[0]);
  const countsOfEach = members.map((member) => partOf(member.reads[1], 0, 4 * experts));
  work.copiesIn.push(...concatenating(countsOfEach, work.locate(counts)));
  work.kernels(() => {
    for (const [rank, member] of members.entries()) {
      findPlaces(member, rank, "combine");
      const kernel = placeRowsKernel(rowsOf(reads[0]), rowsOf(sent), widthOf(sent));
      launch(kernel, { x: member.collective.reads[0], places, y: sent });
    }
  });
  for (const [rank, member] of members.entries()) {
    const [to] = member.writes;
    work.copiesOut.push({ from: partOf(work.locate(sent), rank * to.size, to.size), to });
  }
  return members.map(() => 0);
}

interface Routing extends Record<"sent" | "counts" | "places", Tensor> {
  /** Traces the filling of `places` for one rank, and the counting of that rank's traffic. */
  findPlaces(member: Member, rank: number, op: "dispatch" | "combine"): void;
}

/** What both directions use. `sorted` is one sender's rows. */
function routing(work: DeviceWork, group: ExpertGroup, sorted: Tensor): Routing {
  const { ranks, own } = group;
  const capacity = rowsOf(sorted);
  const sent = work.scratch("all senders' rows", [ranks * capacity, widthOf(sorted)], sorted.dtype);
  const counts = work.scratch("all senders' counts", [ranks * own * ranks], "u32");
  const places = work.scratch("the sent rows' places", [ranks * capacity], "u32");
  const findPlaces: Routing["findPlaces"] = (member, rank, op) => {
    const traffic = work.tensorAt(member.routedTraffic(), [3], "u32");
    launch(sentPlacesKernel(group, rank, capacity), { counts, places });
    launch(countTrafficKernel(group, rank, op, bytesOf(sorted) / capacity), { counts, traffic });
  };
  return { sent, counts, places, findPlaces };
}

/**
 * The cost model for one program. It adds up the FLOPs of the kernels and the bytes of the collectives, and estimates
 * how long each takes on some hardware. It goes by what instructions declare: a kernel's `costClass`, and a
 * collective's `op` and `purpose`. A collective's name only labels its row in the plan.
 */

import type { Purpose } from "../graph/collective.ts";
import type { Origin, Program } from "../graph/program.ts";
import type { Kernel } from "../kernels/kernel.ts";
import { collectiveMs, type Router } from "./collective-time.ts";
import type { Hardware } from "./hardware.ts";
import { flopsOf, kernelMs, launchMs } from "./kernel-time.ts";
import { trafficOf } from "./traffic.ts";
import type { Usage } from "./usage.ts";

/** The kinds of traffic that can travel while the device computes. */
export const OVERLAPS = ["gradients", "parameters", "pipeline", "tensor", "context", "experts"] as const;
export type Overlap = (typeof OVERLAPS)[number];

/** The total of a program's collectives that have the same name and purpose. */
export interface Collective {
  name: string;
  kind: Purpose;
  count: number;
  bytes: number;
  ms: number;
}

export interface Work {
  flops: number;
  /** The FLOPs that MFU counts: those of matmuls and attention, without any that are recomputed. */
  modelFlops: number;
  computeMs: number;
  /** The parts of `computeMs` that go to the fixed cost of launches, to attention, and to what is computed again. */
  launchMs: number;
  attentionMs: number;
  repeatedMs: number;
  /** How long the program would stand still for its collectives, given where it starts each and where it waits. */
  exposedMs: number;
  collectives: Collective[];
}

/** What the cost of an instruction depends on, besides itself. */
export interface Costing {
  hardware: Hardware;
  usage: Usage;
  router: Router;
  /** How many times an instruction counts, as a layer may stand for many. */
  timesOf(origin: Origin): number;
}

/** The work of each of a micro-batch's passes. */
export function workOfPasses(passes: readonly Program[], costing: Costing): Work[] {
  const seen = new Set<Kernel>();
  return passes.map((pass) => workOf(pass, costing, seen));
}

/** A kernel that has been `seen` already is being repeated by activation checkpointing, and adds no model FLOPs. */
function workOf(program: Program, { hardware, usage, router, timesOf }: Costing, seen: Set<Kernel>): Work {
  const work = { flops: 0, modelFlops: 0, computeMs: 0, launchMs: 0, attentionMs: 0, repeatedMs: 0, exposedMs: 0 };
  const collectives = new Map<string, Collective>();
  const lanes = new Lanes();
  for (const instruction of program) {
    const times = timesOf(instruction);
    // A message is counted once, at the rank that sends it.
    if (instruction.kind === "collective" && instruction.op !== "receive") {
      const { name, purpose: kind, isCoalesced } = instruction;
      const total = collectives.get(name + kind) ?? { name, kind, count: 0, bytes: 0, ms: 0 };
      collectives.set(name + kind, total);
      // Coalesced collectives count as one, and share one wait for the GPU.
      total.count += isCoalesced ? 0 : times;
      total.bytes += times * trafficOf(instruction).bytes;
      const waitMs = isCoalesced ? 0 : (hardware.local?.waitMs ?? 0);
      const ms = collectiveMs(instruction, hardware, router, usage.senders) + waitMs;
      total.ms += times * ms;
      lanes.start(ms, instruction.handle);
      // A collective that has no handle blocks until it is done.
      if (!instruction.handle) work.exposedMs += times * lanes.wait();
    }
    if (instruction.kind === "wait") work.exposedMs += times * lanes.wait(instruction.handle);
    if (instruction.kind !== "launch") continue;

    const [{ kernel }, share] = [instruction, usage.shareOf(instruction)];
    work.flops += times * share * kernel.flops;
    const fixedMs = launchMs(instruction, hardware);
    work.launchMs += times * fixedMs;
    const ms = kernelMs(instruction, hardware, usage) + fixedMs;
    work.computeMs += times * ms;
    if (kernel.costClass?.startsWith("attention")) work.attentionMs += times * ms;
    if (seen.has(kernel)) work.repeatedMs += times * ms;
    lanes.compute(ms);
    if (!seen.has(kernel) && kernel.costClass) work.modelFlops += times * share * flopsOf(kernel, "needed");
    seen.add(kernel);
  }
  return { ...work, collectives: [...collectives.values()] };
}

/** The clocks of a rank's compute and communication lanes, as parallel/timeline.ts draws them. */
class Lanes {
  private computeMs = 0;
  private communicationMs = 0;
  private readonly endsAt = new Map<symbol | undefined, number>();

  compute(ms: number): void {
    this.computeMs += ms;
  }

  start(ms: number, handle?: symbol): void {
    this.communicationMs = Math.max(this.communicationMs, this.computeMs) + ms;
    this.endsAt.set(handle, this.communicationMs);
  }

  /** Returns how long the compute lane had to wait. */
  wait(handle?: symbol): number {
    const waited = Math.max(0, (this.endsAt.get(handle) ?? 0) - this.computeMs);
    this.computeMs += waited;
    return waited;
  }
}

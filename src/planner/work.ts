/** What a program adds up to: its arithmetic, its traffic, and how long each would take on some hardware. */
import { bytesMovedBy, type Launch, type Program, readsOf, type Traffic, writesOf } from "../graph/program.ts";
import { rowsOf, type Storage } from "../graph/tensor.ts";
import type { Kernel } from "../kernels/kernel.ts";
import type { Hardware } from "./hardware.ts";

/** The kinds of traffic that can travel while the device computes. */
export const OVERLAPS = ["gradients", "parameters", "pipeline", "tensor", "context"] as const;
export type Overlap = (typeof OVERLAPS)[number];

export interface Collective {
  name: string;
  kind: Overlap | "experts" | "other";
  count: number;
  bytes: number;
  ms: number;
}

export interface Work {
  flops: number;
  /** Those of matmuls and attention that the mathematics needs: nothing is counted a second time. */
  modelFlops: number;
  computeMs: number;
  /** The part of `computeMs` that is the fixed cost of its launches. */
  launchMs: number;
  collectives: Collective[];
}

/** In products of a query's and a key's length. Our backward kernels take 7, a library's take 5, and 4 are needed. */
const ATTENTION_BACKWARD = { ours: 7, library: 5, needed: 4 };

/** A step counts as many times as `weightOf` its label says. Kernels that are in `seen` are being recomputed. */
export function workOf(
  program: Program,
  hardware: Hardware,
  weightOf = (_label: string): number => 1,
  seen = new Set<Kernel>(),
): Work {
  const work = { flops: 0, modelFlops: 0, computeMs: 0, launchMs: 0 };
  const collectives = new Map<string, Collective>();
  const inUse = new Map<number, number>(); // By the height of the buffers that hold the worst case.
  const sparse = new Set<Storage>();
  for (const step of program) {
    const times = weightOf(step.label);
    if (step.kind === "transfer") {
      if (step.occupancy) {
        inUse.set(rowsOf(step.writes[0]), step.occupancy);
        sparse.add(step.writes[0].storage);
      }
      for (const [index, traffic] of (step.traffic ?? []).entries()) {
        const kind = kindOf(step.name, traffic);
        const sum = collectives.get(step.name + kind) ?? { name: step.name, kind, count: 0, bytes: 0, ms: 0 };
        collectives.set(step.name + kind, sum);
        sum.count += index === 0 || sum.count === 0 ? times : 0;
        sum.bytes += times * traffic.bytes;
        sum.ms += times * (sendMs(traffic, hardware) + (index === 0 ? (hardware.local?.waitMs ?? 0) : 0));
      }
      continue;
    }
    // What is made of a buffer that is partly in use is as empty, if it is as tall.
    const tall = readsOf(step).find(({ storage }) => sparse.has(storage));
    const share = (tall && inUse.get(rowsOf(tall))) ?? 1;
    for (const made of writesOf(step)) if (tall && rowsOf(made) === rowsOf(tall)) sparse.add(made.storage);

    const { kernel } = step;
    work.flops += times * share * kernel.flops;
    work.launchMs += (times * hardware.launchMicroseconds) / 1000;
    work.computeMs += times * (share * kernelMs(step, hardware) + hardware.launchMicroseconds / 1000);
    if (!seen.has(kernel) && classOf(kernel) !== "other") work.modelFlops += times * share * flopsOf(kernel, "needed");
    seen.add(kernel);
  }
  return { ...work, collectives: [...collectives.values()] };
}

function classOf({ name }: Kernel): "matmul" | "attention" | "other" {
  if (name.includes("matmul")) return "matmul";
  return /^attention(-dq|-dkv)?\/|^unfused-(?!softmax)/.test(name) ? "attention" : "other";
}

function flopsOf({ name, flops }: Kernel, by: keyof typeof ATTENTION_BACKWARD): number {
  return name.startsWith("attention-d") ? (flops * ATTENTION_BACKWARD[by]) / ATTENTION_BACKWARD.ours : flops;
}

/** Matmuls and attention are bound by arithmetic, and all else by memory. */
function kernelMs(launch: Launch, hardware: Hardware): number {
  const { tflops, tflopsF32 = tflops, tflopsFp8 = tflops, memoryGbPerSecond, bandwidthShare, local } = hardware;
  const kind = classOf(launch.kernel);
  if (kind === "other") return bytesMovedBy(launch) / (1e6 * memoryGbPerSecond * bandwidthShare);
  const types = launch.operands.slice(0, 2).map(({ source }) => source?.dtype);
  const peak = types.includes("bf16") ? tflops : types.includes("f32") ? tflopsF32 : tflopsFp8;
  return flopsOf(launch.kernel, local ? "ours" : "library") / (1e9 * peak * hardware[`${kind}Share`]);
}

/** A group that leaves its node has a network link for each of its ranks in that node. */
function sendMs({ group: { ranks }, bytes }: Traffic, hardware: Hardware): number {
  const { devicesPerNode, nodeGbPerSecond, networkGbPerSecond, bandwidthShare, latencyMicroseconds } = hardware;
  const nodeOf = (rank: number): number => Math.floor(rank / devicesPerNode);
  const beyond = ranks.findIndex((rank) => nodeOf(rank) !== nodeOf(ranks[0]));
  const rate = beyond < 0 ? nodeGbPerSecond : Math.min(nodeGbPerSecond, beyond * networkGbPerSecond);
  return latencyMicroseconds / 1000 + bytes / (1e6 * rate * bandwidthShare);
}

function kindOf(name: string, { group: { axes } }: Traffic): Collective["kind"] {
  if (name === "sum gradients") return "gradients";
  if (name === "gradient norm" || name === "fp8 peaks") return "other";
  // The replicas lie along several axes. They gather weights, and scatter gradients.
  if (axes.length > 1) return name === "reduce-scatter" ? "gradients" : "parameters";
  return ({ tp: "tensor", cp: "context", pp: "pipeline", ep: "experts" } as const)[
    axes[0] as "tp" | "cp" | "pp" | "ep"
  ];
}

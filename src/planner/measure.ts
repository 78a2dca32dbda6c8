/** The adapter at hand as hardware, from a second or two of the kernels that a small run uses. */

import { sharesHostMemory } from "../gpu/adapter.ts";
import { Gpu } from "../gpu/gpu.ts";
import { idleWaitMs } from "../gpu/stopwatch.ts";
import { swiglu } from "../graph/ops/activation.ts";
import { attendTo, Mask } from "../graph/ops/attention.ts";
import { matmul } from "../graph/ops/linear.ts";
import { bytesMovedBy, type Launch } from "../graph/program.ts";
import { state } from "../graph/tensor.ts";
import { empty, trace } from "../graph/trace.ts";
import { Workspace } from "../graph/workspace.ts";
import { type Tuning, tuningFor } from "../kernels/tuning.ts";
import { deviceFor, type HostOptions } from "../train/cluster/device.ts";
import { clocked, takeTurns } from "../train/tuning/timing.ts";
import { range, sum } from "../util/math.ts";
import type { Hardware } from "./hardware.ts";

const EFFORT = { samples: 4, sampleMs: 80 };
/** WebGPU does not say how much memory a GPU has. */
const ASSUMED_GIB = 4;
/** About what a copy out, a message, a sum and a copy in achieve together. */
const HOST_GB_PER_SECOND = 0.5;

export async function measureAdapter(host: HostOptions): Promise<Hardware> {
  const { pinned } = await deviceFor(host);
  const [gpu, other] = [await Gpu.open("largest"), await Gpu.open()];
  try {
    const { name, maxBindingBytes, class: adapterClass } = gpu.adapter;
    const [tuning, waitMs] = [tuningFor(gpu.adapter, pinned), await idleWaitMs(gpu.queue)];
    const time = (build: () => void, gpus = [gpu]): Promise<Rates> => ratesOf(gpus, tuning, waitMs, build);
    const [rows, width] = adapterClass === "software" ? [512, 128] : [4096, 1024];
    const x = state("x", [rows, width]);
    const positions = state("positions", [rows], "u32", () => Uint32Array.from(range(rows), (row) => row % (rows / 8)));
    const places = { positions, segments: state("segments", [rows], "u32") };

    const launch = await time(() => swiglu(state("one quad", [1, 8])));
    const stream = await time(() => swiglu(x));
    const product = await time(() =>
      matmul({ layout: "nt", m: rows, n: width, k: width }, x, state("w", [width, width]), empty("y", x.shape)),
    );
    const attention = await time(() =>
      attendTo({ q: x, kv: x, mask: new Mask(8, true, places), headDim: 16, scale: 1 }),
    );
    // Small kernels leave some of an adapter idle, which a second rank can use.
    const layer = (): void => void swiglu(swiglu(swiglu(x)));
    const fill = Math.max(0.5, Math.min(1, (await time(layer, [gpu, other])).ms / (await time(layer)).ms / 2));
    const netMs = ({ ms }: Rates): number => Math.max(ms - launch.ms, ms / 10);
    const tflops = product.flops / netMs(product) / 1e9;
    return {
      name,
      memoryGb: sharesHostMemory(gpu.adapter) && host.hostMemory ? host.hostMemory / 2 ** 30 : ASSUMED_GIB,
      tflops,
      memoryGbPerSecond: stream.bytes / netMs(stream) / 1e6,
      ...{ devicesPerNode: 1, nodeGbPerSecond: HOST_GB_PER_SECOND, networkGbPerSecond: HOST_GB_PER_SECOND },
      ...{ launchMicroseconds: 1000 * launch.ms, latencyMicroseconds: 0, multiprocessors: 1 },
      ...{ nodeHopMicroseconds: 0, networkHopMicroseconds: 0, groupedMatmulMicroseconds: 0, overlapCost: 0 },
      ...{ matmulShare: 1, attentionShare: attention.flops / netMs(attention) / 1e9 / tflops, bandwidthShare: 1 },
      local: { tuning, waitMs, fill, maxBindingBytes },
    };
  } finally {
    await Promise.all([gpu.close(), other.close()]);
  }
}

interface Rates {
  ms: number;
  flops: number;
  bytes: number;
}

/** Noise only adds time, so this is the best of a few samples. */
async function ratesOf(gpus: readonly Gpu[], tuning: Tuning, waitMs: number, build: () => void): Promise<Rates> {
  const program = trace(tuning, build) as Launch[];
  const replays = gpus.map((gpu) => new Workspace(gpu).load([program])[0]);
  const work = clocked(async (repeats) => {
    for (let repeat = 0; repeat < repeats; repeat++) for (const replay of replays) await replay();
    for (const { queue } of gpus) queue.flush();
    await Promise.all(gpus.map(({ queue }) => queue.drain()));
  }, waitMs);
  await work(1); // This one compiles the kernels.
  const [samples] = await takeTurns([work], EFFORT);
  const flops = sum(program.map(({ kernel }) => kernel.flops));
  return { ms: Math.min(...samples), flops, bytes: bytesMovedBy(program[program.length - 1]) };
}

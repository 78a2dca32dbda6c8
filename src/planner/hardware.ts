/**
 * What a plan knows of the machines. The presets are NVIDIA's published peaks, without sparsity, for eight-GPU nodes.
 */
import { z } from "zod";
import { didYouMean, InputError } from "../errors.ts";
import { nonNegative, positive, real, text, whole } from "../fields.ts";
import type { Tuning } from "../kernels/tuning.ts";

const share = real("a number above 0, up to 1", (value) => value > 0 && value <= 1);

/** bench/planner/fit.ts fits four of the defaults to published runs, and the others are round figures. */
const schema = z.object({
  name: text("a name").default("custom"),
  memoryGb: positive,
  /** Peak arithmetic in bf16, and where it differs, in f32 and in fp8. */
  tflops: positive,
  tflopsF32: positive.optional(),
  tflopsFp8: positive.optional(),
  memoryGbPerSecond: positive,
  /** A matmul's tiles are shared out among this many streaming multiprocessors (SMs). */
  multiprocessors: whole(1).default(132),
  devicesPerNode: whole(1).default(8),
  /** What one device can send, within its node and beyond it. */
  nodeGbPerSecond: positive,
  networkGbPerSecond: positive,
  /** The fixed costs of a kernel and of a collective. */
  launchMicroseconds: nonNegative.default(3),
  latencyMicroseconds: nonNegative.default(15),
  /** The latency of each hop of a ring or a tree, within a node and between nodes. */
  nodeHopMicroseconds: nonNegative.default(1),
  networkHopMicroseconds: nonNegative.default(5),
  /** The further fixed cost of the experts' matmul. The host waits to learn their loads, and launches a kernel for each. */
  groupedMatmulMicroseconds: nonNegative.default(540),
  /** Hidden traffic takes some of the device, so the compute beside it loses this share of the traffic's time. */
  overlapCost: real("a number from 0 to 1", (value) => value >= 0 && value <= 1).default(0.33),
  /** The shares of those peaks that real work reaches. A matmul's is that of a large one, which leaves no SM idle. */
  matmulShare: share.default(0.66),
  attentionShare: share.default(0.46),
  bandwidthShare: share.default(0.8),
});

export type HardwareInput = z.input<typeof schema>;

export interface Hardware extends z.infer<typeof schema> {
  /**
   * Only the adapter at hand, which all the ranks share, has this. `waitMs` is what it costs to wait for that adapter,
   * and `fill` is the share of it that one rank's kernels keep busy.
   */
  local?: { tuning: Tuning; waitMs: number; fill: number; maxBindingBytes: number };
}

const H100: HardwareInput = {
  memoryGb: 80,
  tflops: 989,
  tflopsF32: 495,
  tflopsFp8: 1979,
  memoryGbPerSecond: 3350,
  nodeGbPerSecond: 450,
  networkGbPerSecond: 50,
};

const PRESETS: Record<string, HardwareInput> = {
  a100: {
    memoryGb: 80,
    tflops: 312,
    tflopsF32: 156,
    memoryGbPerSecond: 2039,
    multiprocessors: 108,
    nodeGbPerSecond: 300,
    networkGbPerSecond: 25,
  },
  h100: H100,
  h200: { ...H100, memoryGb: 141, memoryGbPerSecond: 4800 },
  b200: {
    memoryGb: 180,
    tflops: 2250,
    tflopsF32: 1100,
    tflopsFp8: 4500,
    memoryGbPerSecond: 8000,
    multiprocessors: 148,
    nodeGbPerSecond: 900,
    networkGbPerSecond: 50,
  },
};

/** The name of the adapter at hand, which is measured rather than described. */
export const THIS_ADAPTER = "adapter";

/** From a preset's name, or from fields. Those may start from a preset, with `from`. */
export function describedHardware(given: unknown): Hardware {
  if (typeof given !== "string" && (typeof given !== "object" || given === null || Array.isArray(given))) {
    throw new InputError("Hardware is described by fields, such as { from: a100, memoryGb: 40 }.");
  }
  const { from, ...fields } = (typeof given === "string" ? { from: given } : given) as Record<string, unknown>;
  const name = String(from).toLowerCase();
  if (from !== undefined && !Object.hasOwn(PRESETS, name)) {
    throw new InputError(
      `There is no hardware "${from}". ${didYouMean(name, [THIS_ADAPTER, ...Object.keys(PRESETS)])}`,
    );
  }
  const known = Object.keys(schema.shape);
  const stray = Object.keys(fields).find((key) => !known.includes(key));
  if (stray) throw new InputError(`"${stray}" is not a field of hardware. ${didYouMean(stray, known)}`, stray);
  // A preset's other peaks belong to its own arithmetic.
  const otherPeaks = "tflops" in fields && { tflopsF32: undefined, tflopsFp8: undefined };
  const result = schema.safeParse({ ...(from !== undefined && { name, ...PRESETS[name], ...otherPeaks }), ...fields });
  if (result.success) return result.data;
  const [{ path, message }] = result.error.issues;
  const key = String(path[0]);
  throw new InputError(
    `The hardware's ${key} is ${JSON.stringify(fields[key]) ?? "missing"}, but must be ${message}.`,
    key,
  );
}

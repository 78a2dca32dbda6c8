/**
 * What a kernel is, and the few WebGPU words that this folder relies on. Read this file first.
 *
 * Behind each PyTorch op on a GPU is a kernel: a small program that thousands of threads run at once, each on its own
 * piece of the output. Here kernels are written in WGSL, WebGPU's shading language. CUDA's names are in brackets.
 *
 *   invocation        One run of the program (a thread). These files use both words.
 *   workgroup         Up to 256 invocations that run together and can cooperate (a thread block).
 *   workgroup memory  16 KiB of fast memory that a workgroup shares, declared as `var<workgroup>` (shared memory).
 *   barrier           `workgroupBarrier()` waits until the whole workgroup has arrived (`__syncthreads`). After it,
 *                     each invocation can read what the others wrote to workgroup memory.
 *   subgroup          The invocations, often 32, that the hardware steps through the code in lockstep (a warp).
 *   dispatch          The command that starts a number of workgroups (a launch). They may run in any order, and cannot
 *                     wait for each other. So a sum across workgroups needs a second dispatch.
 *   buffer            An array in the GPU's main memory (global memory). Loads from it are slow, and are fastest when
 *                     they coalesce, which means that neighbouring invocations load neighbouring addresses.
 *   adapter           The GPU, or a software adapter that imitates one on the CPU, such as lavapipe or SwiftShader.
 *
 * Three more words are Shardlab's own:
 *
 *   task              One independent piece of a kernel's work, such as a row. A kernel defines `fn run(task: u32)`.
 *   threads per task  Either one invocation runs a task, or a whole workgroup shares it. The WGSL sees that number as
 *                     `THREADS_PER_TASK`, and each invocation has its own `lane`, counted from 0.
 *   quad              Four neighbouring numbers of a row, which are loaded and stored together as one `vec4f`.
 *
 * Each row of a float matrix is padded with zeros to whole quads, and every kernel must keep that padding zero. So rows
 * of any width take the fast vector loads, and no two invocations write to the same word. A [2, 6] matrix is four
 * quads:
 *
 *   row 0   [a b c d] [e f 0 0]     quads 0 and 1
 *   row 1   [g h i j] [k l 0 0]     quads 2 and 3
 *
 * A `Kernel` is plain data, so a plan can count its cost without a GPU. copy/kernel.ts has the simplest ones, and
 * shader.ts adds what makes them whole shaders. When you read WGSL, note that `select(a, b, condition)` gives b where
 * the condition holds, which is the reverse of `torch.where`.
 *
 * WebGPU has no atomic addition of floats, and one would add in a different order on each run. So every output has one
 * task that owns it, every sum has a fixed order, and a seeded run repeats to the bit on the same adapter.
 */
import { ceilDiv, range } from "../util/math.ts";

/** Stands for "no value" among unsigned integers, as in a token with no target, no expert or no segment. */
export const NONE = 0xffffffff;

/**
 * The most passes that a long loop may make. Lavapipe silently ends an invocation's loops after some 30,000 passes in
 * all, so a longer sum is split over several tasks or dispatches.
 */
export const LOOP_BUDGET = 8192;

/**
 * A launch with fewer threads than this leaves a mid-range GPU partly idle. Such a card has about 4,000 arithmetic
 * units, and each needs several threads to switch between while they wait for memory.
 */
export const FULL_GPU_THREADS = 16_384;

/** How a kernel sees a buffer: as vec4f, as f32 (per-row statistics) or as u32. */
export type Element = "quads" | "floats" | "ints";

/** An element of a "write" buffer is stored at most once. A quad of an "update" buffer may be loaded before that. */
export type Access = "read" | "write" | "update";

export type Binding = `${Access} ${Element}`;

/** How a kernel's work is divided among invocations. `oneThreadEach` and `oneWorkgroupEach` make the two kinds. */
export interface Grid {
  tasks: number;
  /** The threads per task: either 1, or `workgroupSize`. */
  team: number;
  workgroupSize: number;
  /** Turns on subgroup operations, and gives the WGSL its own index `subgroup` and the count `subgroups`. */
  usesSubgroups?: boolean;
}

export interface Kernel<Name extends string = string> {
  name: string;
  /** Each gives the WGSL `load_NAME(index)`, `store_NAME(index, value)` or both. Undefined ones are left out. */
  buffers: Record<Name, Binding | undefined>;
  /** Integers that the WGSL reads as `params.NAME`. They are not in its text, so most shapes share one shader. */
  sizes: Record<string, number>;
  /** Floats that the WGSL reads as `params.NAME`. */
  scalars?: Record<string, number>;
  grid: Grid;
  /** WGSL that defines `fn run(task: u32)`. It is a function so that a plan, which needs no text, never builds it. */
  code(): string;
  /** WGSL statements that each invocation runs before its task. */
  prologue?: string;
  /** An optional feature of WebGPU that the code uses. */
  needs?: string;
  flops: number;
  /**
   * Tells the planner that arithmetic limits the kernel's speed, and at which rate. Without it, the planner assumes
   * that memory bandwidth does.
   */
  costClass?: "matmul" | "attention" | "attention backward";
  /** The bytes moved by a kernel that touches only a few rows of a large operand. Others move their operands whole. */
  sparseBytes?: number;
}

export function oneThreadEach(tasks: number, workgroupSize = 64): Grid {
  return { tasks, team: 1, workgroupSize };
}

export function oneWorkgroupEach(tasks: number, threadsPerTask: number): Grid {
  return { tasks, team: threadsPerTask, workgroupSize: threadsPerTask };
}

/** How many quads hold a row of this width. */
export function quadsIn(width: number): number {
  return ceilDiv(width, 4);
}

/**
 * Loop unrolling: repeats a piece of WGSL once for each index. Shader compilers keep named variables in registers, but
 * move an indexed array to slow memory. So a hot loop over `sum[i]` is written out over `sum_0`, `sum_1` and so on.
 */
export function unroll(count: number, piece: (index: number) => string, separator = "\n"): string {
  return range(count).map(piece).join(separator);
}

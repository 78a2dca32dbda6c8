/** Each chapter's experiment, by the name of the chapter's file in docs/course/, without its number. */
import type { Experiment } from "./finding.ts";
import { diffusion, lora, optimizers } from "./learning.ts";
import {
  contextParallelism,
  dataParallelism,
  experts,
  pipelines,
  tensorParallelism,
  zero,
  zeroBubble,
} from "./many-gpus.ts";
import { flashAttention, matmul, memory, precision, recomputation, step } from "./one-gpu.ts";
import { planning } from "./planning.ts";

export const EXPERIMENTS: Record<string, Experiment> = {
  "training-step": step,
  memory,
  matmul,
  "flash-attention": flashAttention,
  precision,
  recomputation,
  "data-parallelism": dataParallelism,
  zero,
  "tensor-parallelism": tensorParallelism,
  pipelines,
  "zero-bubble": zeroBubble,
  "context-parallelism": contextParallelism,
  experts,
  optimizers,
  diffusion,
  lora,
  planning,
};

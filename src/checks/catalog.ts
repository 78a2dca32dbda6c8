import type { Case } from "./case.ts";
import { ACTIVATION_CASES } from "./cases/activation.ts";
import { ATTENTION_CASES } from "./cases/attention.ts";
import { COLLECTIVE_CASES } from "./cases/collectives.ts";
import { COPY_CASES } from "./cases/copy.ts";
import { CROSS_ENTROPY_CASES } from "./cases/cross-entropy.ts";
import { DROPOUT_CASES } from "./cases/dropout.ts";
import { EMBEDDING_CASES } from "./cases/embedding.ts";
import { EXPERT_CHOICE_CASES } from "./cases/expert-choice.ts";
import { HEADS_CASES } from "./cases/heads.ts";
import { MATMUL_CASES } from "./cases/matmul.ts";
import { MODULATION_CASES } from "./cases/modulation.ts";
import { MOE_CASES } from "./cases/moe.ts";
import { NN_CASES } from "./cases/nn.ts";
import { NORM_CASES } from "./cases/norm.ts";
import { OPTIMIZER_CASES } from "./cases/optimizer.ts";
import { PRECISION_CASES } from "./cases/precision.ts";
import { QUANTIZED_CASES } from "./cases/quantized.ts";
import { REDUCE_CASES } from "./cases/reduce.ts";
import { ROPE_CASES } from "./cases/rope.ts";
import { SAMPLING_CASES } from "./cases/sampling.ts";
import { SQUARED_ERROR_CASES } from "./cases/squared-error.ts";
import { ULYSSES_CASES } from "./cases/ulysses.ts";

/** The simplest come first, since the others are built on them. */
export const CASES: readonly Case[] = [
  ...COPY_CASES,
  ...REDUCE_CASES,
  ...MATMUL_CASES,
  ...PRECISION_CASES,
  ...QUANTIZED_CASES,
  ...DROPOUT_CASES,
  ...ACTIVATION_CASES,
  ...NORM_CASES,
  ...MODULATION_CASES,
  ...HEADS_CASES,
  ...ROPE_CASES,
  ...ATTENTION_CASES,
  ...ULYSSES_CASES,
  ...EMBEDDING_CASES,
  ...CROSS_ENTROPY_CASES,
  ...SQUARED_ERROR_CASES,
  ...NN_CASES,
  ...MOE_CASES,
  ...EXPERT_CHOICE_CASES,
  ...COLLECTIVE_CASES,
  ...OPTIMIZER_CASES,
  ...SAMPLING_CASES,
];

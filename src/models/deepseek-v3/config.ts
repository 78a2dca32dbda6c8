/** The recipe's `model` fields for DeepSeek-V3. The defaults are small enough for a software adapter. */
import type { z } from "zod";
import { InputError } from "../../errors.ts";
import { always, flag, nonNegative, oneOf, positive, whole, withRole } from "../../fields.ts";
import { MAX_HEAD_DIM } from "../../kernels/attention/spec.ts";
import { completeDecoder, type DecoderConfig, decoderFields } from "../decoder/config.ts";
import { capacityFactor, checkTopK } from "../decoder/experts.ts";

export const deepseekFields = decoderFields.omit({ qkNorm: true }).extend({
  type: oneOf("deepseek-v3"),
  norm: oneOf("rmsnorm").default("rmsnorm"),
  normEps: positive.default(1e-6),
  qkvBias: always(false),
  /** The size of a query or a key, of which the last `ropeDim` values are rotated, and the size of a value. */
  headDim: whole(1).default(24),
  ropeDim: whole(1).default(8),
  valueDim: whole(1).default(16),
  /** The widths of the latents behind the queries, or 0 for none, and behind the keys and values. */
  queryRank: whole(0).default(32),
  kvRank: whole(1).default(16),
  /** Whether RoPE pairs neighbouring values, rather than the two halves of a head as in Llama. */
  ropeInterleaved: flag.default(true),
  /** Under YaRN, the scores are multiplied by (1 + 0.1 · this · ln(ropeFactor))². */
  yarnScoreStrength: nonNegative.default(0),
  /** The first layers have a dense MLP of the width `ffn`. */
  denseLayers: whole(0).default(1),
  experts: whole(1, 256).default(8),
  topK: whole(1, 32).default(2),
  expertFfn: whole(1, 2 ** 22).default(32),
  /** The number of experts that every token goes to, besides its `topK`. */
  sharedExperts: whole(1).default(1),
  /** A token's experts all come from its best `topGroups` of these groups. */
  expertGroups: whole(1, 64).default(1),
  topGroups: whole(1).default(1),
  /** Whether a token's gates are scaled to add up to 1, before `gateScale` multiplies them. */
  normalizeGates: flag.default(true),
  gateScale: positive.default(2.5),
  /** How far each router's bias moves in a step. */
  balanceRate: withRole("choice", nonNegative.default(0.001)),
  capacityFactor,
});

export type DeepseekConfig = z.infer<typeof deepseekFields> & DecoderConfig;

export function completeDeepseek(given: Record<string, unknown>, seqLength: number): DeepseekConfig {
  const config = completeDecoder(deepseekFields.parse(given), seqLength);
  const { heads, kvHeads, headDim, ropeDim, valueDim, experts, topK, expertGroups, topGroups } = config;
  const groupSize = experts / expertGroups;
  checkTopK(config);
  const rules: [field: string, holds: boolean, wanted: string][] = [
    ["kvHeads", kvHeads === heads, `model.heads (${heads}), since all the heads share one latent already`],
    ["ropeDim", ropeDim % 4 === 0 && ropeDim < headDim, `a multiple of 4, below model.headDim (${headDim})`],
    ["valueDim", valueDim % 4 === 0 && valueDim <= MAX_HEAD_DIM, `a multiple of 4, up to ${MAX_HEAD_DIM}`],
    [
      "expertGroups",
      Number.isInteger(groupSize) && (groupSize > 1 || experts === 1),
      `such that ${experts} experts make equal groups of two or more`,
    ],
    [
      "topGroups",
      topGroups <= expertGroups && topGroups * groupSize >= topK,
      `at most ${expertGroups}, and hold ${topK} experts`,
    ],
    [
      "yarnScoreStrength",
      config.yarnScoreStrength === 0 || config.ropeScaling === "yarn",
      "0 without model.ropeScaling=yarn",
    ],
  ];
  const [field, , wanted] = rules.find(([, holds]) => !holds) ?? [];
  if (!field) return config;
  throw new InputError(
    `model.${field} is ${config[field as keyof typeof config]}, but must be ${wanted}.`,
    `model.${field}`,
  );
}

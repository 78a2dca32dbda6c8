/**
 * Today's open models, pre-trained in fp8 on H100s. Each has the batch and the layout with which NVIDIA benchmarks it,
 * as nearly as Shardlab can express them. docs/nemo-recipes.md lists the differences.
 */
import type { RecipeInput } from "../train/recipe/fields.ts";
import { MINI } from "./mini.ts";
import { type FullRecipe, scaled } from "./scale.ts";

type Model = NonNullable<RecipeInput["model"]>;

/** `parallel` changes a layout of ZeRO-1, with sequence parallelism wherever there is tensor parallelism. */
export function pretraining(
  model: Model,
  seqLength: number,
  globalBatch: number,
  parallel: FullRecipe["parallel"],
): FullRecipe {
  return {
    model,
    data: { path: "builtin:mock", seqLength, globalBatch, microBatch: 1 },
    optim: { lr: 3e-4, minLr: 3e-5, warmupSteps: 2000, beta2: 0.95, eps: 1e-5, weightDecay: 0.1 },
    parallel: { shard: "optimizer", sp: parallel.tp !== undefined, ...parallel },
    trainer: { steps: 300_000, precision: "fp8", fp8ParamGather: true },
  };
}

const LLAMA_ROPE = { ropeTheta: 5e5, ropeScaling: "llama3", ropeFactor: 8 };
const LLAMA = { type: "llama", kvHeads: 8, vocab: 128_256, ...LLAMA_ROPE };
const QWEN = { type: "qwen3-moe", kvHeads: 4, headDim: 128, vocab: 151_936, experts: 128, topK: 8 };
const DEEPSEEK = {
  ...{ type: "deepseek-v3", layers: 61, hidden: 7168, heads: 128, ffn: 18_432, vocab: 129_280 },
  ...{ headDim: 192, ropeDim: 64, valueDim: 128, queryRank: 1536, kvRank: 512 },
  ...{ denseLayers: 3, experts: 256, topK: 8, expertFfn: 2048, expertGroups: 8, topGroups: 4 },
};

const SMALL_LLAMA = { ...MINI, model: { type: "llama", ...MINI.model, ffn: 128, ropeTheta: 5e5 } };
const SMALL_QWEN = { ...MINI, model: { type: "qwen3-moe", ...MINI.model, experts: 16, topK: 4, expertFfn: 32 } };
const SMALL_DEEPSEEK = {
  ...MINI,
  model: { type: "deepseek-v3", layers: 4, hidden: 64, heads: 4, initStd: 0.06, expertGroups: 4, topGroups: 2 },
};

export const LARGE_RECIPES = {
  "llama3-8b": scaled(
    "Llama 3.1 8B under FSDP, scaled down.",
    "llama31_8b",
    pretraining({ ...LLAMA, layers: 32, hidden: 4096, heads: 32, ffn: 14_336 }, 8192, 128, { dp: 8, shard: "full" }),
    SMALL_LLAMA,
  ),
  "llama3-70b": scaled(
    "Llama 3.1 70B on an interleaved pipeline with tensor parallelism, scaled down.",
    "llama31_70b",
    pretraining({ ...LLAMA, layers: 80, hidden: 8192, heads: 64, ffn: 28_672 }, 8192, 256, {
      tp: 4,
      pp: 8,
      virtualStages: 5,
      dp: 2,
    }),
    SMALL_LLAMA,
  ),
  "llama3-405b": scaled(
    "Llama 3.1 405B, which adds context parallelism, scaled down.",
    "llama31_405b",
    pretraining({ ...LLAMA, layers: 126, hidden: 16_384, heads: 128, ffn: 53_248 }, 8192, 1536, {
      tp: 8,
      cp: 2,
      pp: 8,
      virtualStages: 8,
      dp: 8,
    }),
    SMALL_LLAMA,
  ),
  "qwen3-30b-a3b": scaled(
    "Qwen3-30B-A3B under expert parallelism, scaled down.",
    "qwen3_30b_a3b",
    pretraining({ ...QWEN, layers: 48, hidden: 2048, heads: 32, ffn: 6144, expertFfn: 768 }, 4096, 1024, {
      dp: 16,
      ep: 16,
    }),
    SMALL_QWEN,
  ),
  "qwen3-235b-a22b": scaled(
    "Qwen3-235B-A22B with tensor, pipeline and expert parallelism, scaled down.",
    "qwen3_235b_a22b",
    pretraining({ ...QWEN, layers: 94, hidden: 4096, heads: 64, ffn: 12_288, expertFfn: 1536 }, 4096, 8192, {
      tp: 2,
      pp: 8,
      virtualStages: 4,
      dp: 16,
      ep: 16,
    }),
    SMALL_QWEN,
  ),
  "deepseek-v3": scaled(
    "DeepSeek-V3 under the same kinds of parallelism, scaled down.",
    "deepseek_v3",
    pretraining(DEEPSEEK, 4096, 8192, { tp: 2, pp: 8, virtualStages: 4, dp: 64, ep: 32 }),
    SMALL_DEEPSEEK,
  ),
};

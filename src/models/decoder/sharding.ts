/**
 * How tensor parallelism cuts a decoder. It follows Megatron-LM, and parallel/tensor.ts carries it out.
 *
 *   "output"       column-parallel   each rank computes some of the outputs: its own heads, or its part of `ffn`
 *   "input"        row-parallel      each rank reads those same values, and computes a partial sum of all outputs
 *   "vocabulary"   vocab-parallel    each rank holds the rows of some of the tokens
 *
 * A block begins column-parallel and ends row-parallel, so its forward pass needs only one all-reduce, at its end.
 * Weights that the table leaves out, such as the norms' gains, are replicated.
 *
 * Shoeybi et al. 2019, "Megatron-LM: Training Multi-Billion Parameter Language Models Using Model Parallelism",
 * arXiv:1909.08053.
 */
import type { ShardingTable } from "../../graph/sharding.ts";
import type { DecoderConfig } from "./config.ts";

export const OWN_LOSS_NEEDS_SEQUENCES =
  "a loss of your own sees whole sequences, and a rank would hold only a part of each";

const MLP_SPLITS: ShardingTable["splits"] = { gate_proj: "output", up_proj: "output", down_proj: "input" };

/**
 * For a decoder with both dense layers and experts. Each expert is cut like a dense MLP. The router is whole on every
 * rank, but each rank finds only a part of its gradient.
 */
export function mixtureSharding(config: DecoderConfig & { experts: number; expertFfn: number }): ShardingTable {
  const table = decoderSharding(config, { ...MLP_SPLITS, gate: "partial" }, config.experts);
  return { ...table, unevenUnderTp: { ...table.unevenUnderTp, "model.expertFfn": config.expertFfn } };
}

/** `feedForward` says how the architecture's own feed-forward block is cut. The default is for Llama's. */
export function decoderSharding(config: DecoderConfig, feedForward = MLP_SPLITS, experts = 0): ShardingTable {
  return {
    splits: {
      embed_tokens: "vocabulary",
      q_proj: "output",
      k_proj: "output",
      v_proj: "output",
      o_proj: "input",
      // Every rank has the whole gains, and finds the part of their gradient that comes from its own heads.
      ...(config.qkNorm && { q_norm: "partial", k_norm: "partial" }),
      ...feedForward,
      lm_head: "vocabulary",
    },
    // In a pipeline, the first and the last stage both hold a tied matrix, and must sum its gradients.
    sharedByEnds: config.tieEmbeddings ? ["model.embed_tokens.weight"] : [],
    equalUnderTp: { "model.heads": config.heads, "model.kvHeads": config.kvHeads },
    unevenUnderTp: { "model.ffn": config.ffn, "model.vocab": config.vocab },
    experts,
    refusesCp: config.loss && OWN_LOSS_NEEDS_SEQUENCES,
  };
}

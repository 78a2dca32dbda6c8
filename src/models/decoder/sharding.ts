import type { ShardingTable } from "../../graph/sharding.ts";
import type { DecoderConfig } from "./config.ts";

/** `feedForward` says how the family's own block splits. */
export function decoderSharding(
  config: DecoderConfig,
  feedForward: ShardingTable["splits"] = { gate_proj: "output", up_proj: "output", down_proj: "input" },
  experts = 0,
): ShardingTable {
  return {
    splits: {
      embed_tokens: "vocabulary",
      q_proj: "output",
      k_proj: "output",
      v_proj: "output",
      o_proj: "input",
      ...feedForward,
      lm_head: "vocabulary",
    },
    sharedByEnds: config.tieEmbeddings ? ["model.embed_tokens.weight"] : [],
    equalUnderTp: { "model.heads": config.heads, "model.kvHeads": config.kvHeads },
    unevenUnderTp: { "model.ffn": config.ffn, "model.vocab": config.vocab },
    experts,
  };
}

/** DeepSeek-V3's config.json, as transformers writes it and as DeepSeek published it. */
import { InputError } from "../../errors.ts";
import { unfuseExperts } from "../decoder/fused-experts.ts";
import { type Dialect, readDecoderConfig, writeDecoderConfig } from "../decoder/hugging-face.ts";
import { writeRope } from "../decoder/rope-config.ts";
import { DECODER_TIES, withoutSpares } from "../decoder/spare-weights.ts";
import { asFloat, keysFor } from "../hugging-face/config-json.ts";
import type { HuggingFaceFormat } from "../hugging-face/format.ts";
import type { DeepseekConfig } from "./config.ts";

const KEYS = {
  ropeDim: "qk_rope_head_dim",
  valueDim: "v_head_dim",
  kvRank: "kv_lora_rank",
  ropeInterleaved: "rope_interleave",
  denseLayers: "first_k_dense_replace",
  experts: "n_routed_experts",
  topK: "num_experts_per_tok",
  expertFfn: "moe_intermediate_size",
  sharedExperts: "n_shared_experts",
  expertGroups: "n_group",
  topGroups: "topk_group",
  normalizeGates: "norm_topk_prob",
  gateScale: "routed_scaling_factor",
};
const PUBLISHED = {
  ...{ context: 4096, kvHeads: 128, ropeDim: 64, valueDim: 128, queryRank: 1536, kvRank: 512, denseLayers: 3 },
  ...{ experts: 256, topK: 8, expertFfn: 2048, expertGroups: 8, topGroups: 4 },
};
/** These follow from other keys, or concern only DeepSeek's own code and its multi-token head. */
const UNUSED_KEYS = [
  "qk_head_dim",
  "auto_map",
  "ep_size",
  "aux_loss_alpha",
  "seq_aux",
  "num_nextn_predict_layers",
  "num_mtp_layers",
];

const dialect: Dialect<DeepseekConfig> = {
  modelType: "deepseek_v3",
  architecture: "DeepseekV3ForCausalLM",
  defaults: PUBLISHED,
  read(settings) {
    settings.expect({ scoring_func: "sigmoid", topk_method: "noaux_tc", moe_layer_freq: 1 });
    for (const key of UNUSED_KEYS) settings.get(key);
    const [fields, queryRank] = [settings.fields(KEYS), settings.get("q_lora_rank")];
    const rope = { ...settings.section("rope_parameters"), ...settings.section("rope_scaling") };
    return {
      ...fields,
      // Transformers' own "head_dim" is only the rotary part.
      headDim: Number(settings.get("qk_nope_head_dim") ?? 128) + Number(fields.ropeDim ?? PUBLISHED.ropeDim),
      queryRank: queryRank === null ? 0 : queryRank,
      yarnScoreStrength: rope.mscale_all_dim,
    };
  },
  write(config) {
    const { headDim, ropeDim, queryRank, gateScale, slidingWindow, yarnScoreStrength } = config;
    if (slidingWindow > 0)
      throw new InputError("Transformers' DeepSeek-V3 has no sliding window, and this model has one.");
    return {
      ...keysFor(KEYS, config),
      ...writeRope(config, { mscale_all_dim: asFloat(yarnScoreStrength) }),
      head_dim: ropeDim,
      qk_nope_head_dim: headDim - ropeDim,
      q_lora_rank: queryRank || null,
      routed_scaling_factor: asFloat(gateScale),
    };
  },
};

export const deepseekFormat: HuggingFaceFormat<DeepseekConfig> = {
  modelTypes: [dialect.modelType],
  peftTask: "CAUSAL_LM",
  ties: DECODER_TIES,
  readConfig: (json) => readDecoderConfig(json, dialect),
  writeConfig: (config, tokenizer) => writeDecoderConfig(config, tokenizer, dialect),
  readWeights: (source, config) => withoutSpares(unfuseExperts(source), config),
};

/**
 * DeepSeek-V3 keeps Llama's layer, and replaces both of its blocks:
 *
 *   attention.ts   multi-head latent attention (MLA), in which all the heads' keys and values come from one small vector
 *   this file      many small experts, beside a shared one that every token goes to, so that they need not each learn
 *                  what all tokens have in common. The first layers are dense, since their loads are the slowest to even out
 *   router.ts      routing that a bias keeps balanced, with no auxiliary loss
 *
 * Its second head, for multi-token prediction, is left out, as it is in transformers.
 *
 * DeepSeek-AI 2024, "DeepSeek-V3 Technical Report", arXiv:2412.19437.
 */
import type { Scope } from "../../graph/scope.ts";
import { add } from "../../nn/elementwise.ts";
import type { Architecture } from "../architecture.ts";
import type { Block, TokenBatch } from "../decoder/attention.ts";
import { residualStd } from "../decoder/config.ts";
import { decoderHead, decoderInput, decoderLayer } from "../decoder/decoder.ts";
import { mixtureMetrics, sparseMixture } from "../decoder/experts.ts";
import { mixtureSharding } from "../decoder/sharding.ts";
import { gatedMlp, type LanguageHead } from "../transformer.ts";
import { latentAttention } from "./attention.ts";
import { completeDeepseek, type DeepseekConfig, deepseekFields } from "./config.ts";
import { deepseekFormat } from "./hugging-face.ts";
import { noteExcessLoads, route } from "./router.ts";

function feedForward(scope: Scope, config: DeepseekConfig, layer: number): Block {
  const { denseLayers, experts, expertFfn, sharedExperts, balanceRate } = config;
  const out = { outStd: residualStd(config) };
  if (layer < denseLayers) return gatedMlp(scope, config, out);
  const bias = scope.at("gate").routerBias("e_score_correction_bias", experts, balanceRate);
  const routed = sparseMixture(scope, config, {
    layer,
    ffn: expertFfn,
    route: (logits, segments) => route(config, bias, logits, segments),
    onLoads: (loads) => noteExcessLoads(bias, loads),
  });
  const shared = gatedMlp(scope.at("shared_experts"), { ...config, ffn: sharedExperts * expertFfn }, out);
  return (x, batch) => add(routed(x, batch), shared(x));
}

export const deepseekV3: Architecture<DeepseekConfig, TokenBatch, LanguageHead> = {
  fields: deepseekFields,
  complete: completeDeepseek,
  input: decoderInput,
  layer: (root, config, index) =>
    decoderLayer(
      root,
      config,
      index,
      (layer) => feedForward(layer.at("mlp"), config, index),
      (scope) => latentAttention(scope, config),
    ),
  layerKind: ({ denseLayers }, index) => index < denseLayers,
  head: decoderHead,
  metrics: mixtureMetrics,
  loraTargets: "kv_a_proj_with_mqa,kv_b_proj,o_proj",
  // The latents are narrow, so every rank makes them whole. The projections from them are cut by head.
  sharding(config) {
    const table = mixtureSharding(config);
    return { ...table, splits: { ...table.splits, q_b_proj: "output", kv_b_proj: "output" } };
  },
  huggingFace: deepseekFormat,
};

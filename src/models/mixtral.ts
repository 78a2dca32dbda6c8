/**
 * Mixtral is Llama with a sparse mixture of experts (MoE) in place of each feed-forward block. A layer has several
 * MLPs, called experts, and a router sends each token to only `topK` of them. So the number of weights grows with
 * `experts`, while the work for each token grows only with `topK`. With four experts and topK=2:
 *
 *                       ┌─► expert 0 ─► × 0.7 ─┐
 *   token ─► router ────┤   expert 1           + ─► output
 *                       └─► expert 2 ─► × 0.3 ─┘
 *                           expert 3
 *
 * A router that favours one expert trains that expert most, and then favours it more. An auxiliary load-balancing loss,
 * with the coefficient `auxLoss`, counters this. kernels/moe/balance.ts has its formula, and
 * decoder/experts.ts has the block.
 *
 * Jiang et al. 2024, "Mixtral of Experts", arXiv:2401.04088.
 * Fedus et al. 2021, "Switch Transformers", arXiv:2101.03961, for the balance loss.
 */
import type { z } from "zod";
import { nonNegative, oneOf, positive, whole, withRole } from "../fields.ts";
import { routeTopK } from "../graph/ops/moe.ts";
import type { Architecture } from "./architecture.ts";
import { completeDecoder, type DecoderConfig, decoderFields } from "./decoder/config.ts";
import { decoderHead, decoderInput, decoderLayer, type TokenBatch } from "./decoder/decoder.ts";
import { capacityFactor, checkTopK, type ExpertNames, mixtureMetrics, sparseMixture } from "./decoder/experts.ts";
import { unfuseExperts } from "./decoder/fused-experts.ts";
import { type Dialect, readDecoderConfig, writeDecoderConfig } from "./decoder/hugging-face.ts";
import { decoderSharding } from "./decoder/sharding.ts";
import { DECODER_TIES, withoutSpares } from "./decoder/spare-weights.ts";
import { asFloat } from "./hugging-face/config-json.ts";
import { renamed } from "./hugging-face/tensor-views.ts";
import type { LanguageHead } from "./transformer.ts";

const fields = decoderFields.extend({
  type: oneOf("mixtral"),
  ropeTheta: positive.default(1e6),
  experts: whole(1, 256).default(4),
  /** How many experts each token goes to. */
  topK: whole(1, 32).default(2),
  auxLoss: withRole("choice", nonNegative.default(0.01)),
  capacityFactor,
});

type MixtralConfig = z.infer<typeof fields> & DecoderConfig;

const NAMES: ExpertNames = ["w1", "w3", "w2"];

const dialect: Dialect<MixtralConfig> = {
  modelType: "mixtral",
  architecture: "MixtralForCausalLM",
  defaults: { normEps: 1e-5, ropeTheta: 1e6, context: 131_072, kvHeads: 8, experts: 8, topK: 2 },
  read(settings) {
    settings.expect({ router_jitter_noise: 0 });
    settings.get("router_aux_loss_coef"); // Transformers defines its balance loss differently, so this is ignored.
    return {
      experts: settings.get("num_local_experts"),
      topK: settings.get("num_experts_per_tok"),
      slidingWindow: settings.get("sliding_window"),
    };
  },
  write({ experts, topK, auxLoss, slidingWindow }) {
    return {
      num_local_experts: experts,
      num_experts_per_tok: topK,
      router_aux_loss_coef: asFloat(auxLoss),
      sliding_window: slidingWindow || null,
    };
  },
};

export const mixtral: Architecture<MixtralConfig, TokenBatch, LanguageHead> = {
  fields,
  complete(given, seqLength) {
    const config = completeDecoder(fields.parse(given), seqLength);
    checkTopK(config);
    return config;
  },
  input: decoderInput,
  layer: (scope, config, index) =>
    decoderLayer(scope, config, index, (layer) =>
      sparseMixture(layer.at("block_sparse_moe"), config, {
        layer: index,
        ffn: config.ffn,
        names: NAMES,
        route: (logits, segments) => routeTopK(logits, segments, config.topK),
      }),
    ),
  head: decoderHead,
  metrics: mixtureMetrics,
  // Each expert is cut like a dense MLP. The router is whole on every rank, but each rank finds only a part of its
  // gradient.
  sharding: (config) =>
    decoderSharding(config, { gate: "partial", w1: "output", w3: "output", w2: "input" }, config.experts),
  huggingFace: {
    peftTask: "CAUSAL_LM",
    ties: DECODER_TIES,
    readConfig: (json) => readDecoderConfig(json, dialect),
    writeConfig: (config, tokenizer) => writeDecoderConfig(config, tokenizer, dialect),
    readWeights: (source, config) =>
      withoutSpares(
        unfuseExperts(
          renamed(source, (name) => name.replace(".mlp.", ".block_sparse_moe.")),
          NAMES,
        ),
        config,
      ),
  },
};

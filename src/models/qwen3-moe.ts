/**
 * Qwen3-MoE is Qwen3 with a mixture of experts (see mixtral.ts) for its feed-forward block. It has many small experts
 * where Mixtral has a few large ones: 8 of 128 in the published models, which gives a token far more combinations.
 *
 * Yang et al. 2025, "Qwen3 Technical Report", arXiv:2505.09388.
 */
import type { z } from "zod";
import { flag, nonNegative, oneOf, whole, withRole } from "../fields.ts";
import { type Routing, routeTopK } from "../graph/ops/moe.ts";
import type { Tensor } from "../graph/tensor.ts";
import { softmax } from "../nn/reductions.ts";
import { gather } from "../nn/shapes.ts";
import type { Architecture } from "./architecture.ts";
import { completeDecoder, type DecoderConfig } from "./decoder/config.ts";
import { decoderLayer, denseLayer, type TokenBatch } from "./decoder/decoder.ts";
import { qwenWindow } from "./decoder/dense-dialects.ts";
import { capacityFactor, checkTopK, mixtureMetrics, routeByScores, sparseMixture } from "./decoder/experts.ts";
import { unfuseExperts } from "./decoder/fused-experts.ts";
import { type Dialect, readDecoderConfig, writeDecoderConfig } from "./decoder/hugging-face.ts";
import { mixtureSharding } from "./decoder/sharding.ts";
import { withoutSpares } from "./decoder/spare-weights.ts";
import { asFloat, keysFor, notImplemented } from "./hugging-face/config-json.ts";
import { qwen3, qwen3Fields } from "./qwen3.ts";
import type { LanguageHead } from "./transformer.ts";

const fields = qwen3Fields.extend({
  type: oneOf("qwen3-moe"),
  experts: whole(1, 256).default(8),
  topK: whole(1, 32).default(2),
  /** The inner width of each expert. `ffn` is that of a dense layer's MLP. */
  expertFfn: whole(1, 2 ** 22).default(32),
  /** Whether a token's gates are scaled to add up to 1, as Mixtral's are. */
  normalizeGates: flag.default(true),
  /** The first `denseLayers` have no experts, and of the others every `sparseStep`-th has them. */
  denseLayers: whole(0).default(0),
  sparseStep: whole(1).default(1),
  auxLoss: withRole("choice", nonNegative.default(0.001)),
  capacityFactor,
});

type Config = z.infer<typeof fields> & DecoderConfig;

function isSparse({ denseLayers, sparseStep }: Config, layer: number): boolean {
  return layer >= denseLayers && (layer + 1) % sparseStep === 0;
}

/** Unless they are normalised, the gates are the chosen experts' shares of a softmax over all the experts. */
function route({ topK, normalizeGates }: Config, logits: Tensor, segments: Tensor): Routing {
  if (normalizeGates) return routeTopK(logits, segments, topK);
  return routeByScores(logits, segments, topK, (chosen) => gather(softmax(logits), -1, chosen));
}

const KEYS = {
  experts: "num_experts",
  topK: "num_experts_per_tok",
  expertFfn: "moe_intermediate_size",
  normalizeGates: "norm_topk_prob",
  sparseStep: "decoder_sparse_step",
};

const dialect: Dialect<Config> = {
  modelType: "qwen3_moe",
  architecture: "Qwen3MoeForCausalLM",
  defaults: {
    ropeTheta: 10_000,
    context: 32_768,
    kvHeads: 4,
    experts: 128,
    topK: 8,
    expertFfn: 768,
    normalizeGates: false,
  },
  hasQkNorm: true,
  read(settings) {
    // Transformers defines its balance loss differently, and gives the window to every layer whatever the last key says.
    for (const key of ["router_aux_loss_coef", "max_window_layers"]) settings.get(key);
    const dense = [settings.get("mlp_only_layers") ?? []].flat();
    if (!dense.every((_, layer) => dense.includes(layer))) {
      throw notImplemented("mlp_only_layers", dense, "a run of layers from the first");
    }
    const experts = settings.get("num_local_experts");
    return { experts, ...settings.fields(KEYS), denseLayers: dense.length, slidingWindow: qwenWindow(settings, 0) };
  },
  write: (config) => ({
    ...keysFor(KEYS, config),
    mlp_only_layers: [...Array(config.denseLayers).keys()],
    router_aux_loss_coef: asFloat(config.auxLoss),
    use_sliding_window: config.slidingWindow > 0,
    sliding_window: config.slidingWindow || null,
  }),
};

export const qwen3Moe: Architecture<Config, TokenBatch, LanguageHead> = {
  ...qwen3,
  fields,
  complete(given, seqLength) {
    const config = completeDecoder(fields.parse(given), seqLength);
    checkTopK(config);
    return config;
  },
  layer(scope, config, layer) {
    if (!isSparse(config, layer)) return denseLayer(scope, config, layer);
    return decoderLayer(scope, config, layer, (own) =>
      sparseMixture(own.at("mlp"), config, {
        layer,
        ffn: config.expertFfn,
        route: (...given) => route(config, ...given),
      }),
    );
  },
  layerKind: isSparse,
  metrics: mixtureMetrics,
  sharding: mixtureSharding,
  huggingFace: {
    ...qwen3.huggingFace,
    modelTypes: [dialect.modelType],
    readConfig: (json) => readDecoderConfig(json, dialect),
    writeConfig: (config, tokenizer) => writeDecoderConfig(config, tokenizer, dialect),
    readWeights: (source, config) => withoutSpares(unfuseExperts(source), config),
  },
};

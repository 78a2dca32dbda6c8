/**
 * Multi-head latent attention (MLA). Every head's key and value are projected from one narrow vector, the token's latent,
 * so a token is described by a few hundred numbers however many heads there are. The queries have a latent too.
 *
 *   x ─► latent [kvRank] ─► norm ─► for each head: key [headDim − ropeDim] and value [valueDim]
 *     └► rotary key [ropeDim] ─► RoPE ─► joined to the end of every head's key
 *
 * RoPE would get in the way of that low rank, so position has a small key of its own, which all the heads share. A server
 * caches only the latent and that key. Here generation caches the whole keys and values, as transformers does.
 *
 * DeepSeek-AI 2024, "DeepSeek-V2: A Strong, Economical, and Efficient Mixture-of-Experts Language Model",
 * arXiv:2405.04434.
 */
import { checkpointActivations } from "../../graph/autodiff.ts";
import { rope } from "../../graph/ops/rope.ts";
import type { Rotary } from "../../graph/ops/rotary-table.ts";
import type { Scope } from "../../graph/scope.ts";
import { rowsOf, type Tensor } from "../../graph/tensor.ts";
import { yarnTemperature } from "../../kernels/rope/scaling.ts";
import { expand } from "../../nn/elementwise.ts";
import { type Layer, linear, rmsNorm } from "../../nn/layers.ts";
import { concat, reshape, slice, transpose } from "../../nn/shapes.ts";
import { type Block, otherRotary } from "../decoder/attention.ts";
import { residualStd } from "../decoder/config.ts";
import type { DeepseekConfig } from "./config.ts";

/** Transformers gives the latents' norms this ε, whatever the config says. */
const LATENT_NORM = { eps: 1e-6 };

export function latentAttention(scope: Scope, config: DeepseekConfig): Block {
  const { hidden, heads, headDim, ropeDim, valueDim, kvRank, initStd: std } = config;
  const plainDim = headDim - ropeDim;
  const [compressQueries, decompressQueries] = queryProjection(scope, config);
  const compress = linear(scope.at("kv_a_proj_with_mqa"), hidden, kvRank + ropeDim, { bias: false, std });
  const normalize = rmsNorm(scope.at("kv_a_layernorm"), kvRank, LATENT_NORM);
  const decompress = linear(scope.at("kv_b_proj"), kvRank, heads * (plainDim + valueDim), { bias: false, std });
  const attend = scope.attention();
  const merge = linear(scope.at("o_proj"), heads * valueDim, hidden, { bias: false, std: residualStd(config) });
  const scale = headDim ** -0.5 * yarnTemperature(config.ropeFactor, config.yarnScoreStrength) ** 2;

  /** From each head's query, [tokens, heads, headDim], its key and value, and the rotary key, [tokens, 1, ropeDim]. */
  const assemble = (
    queries: Tensor,
    expanded: Tensor,
    sharedKey: Tensor,
    rotary: Rotary,
  ): { q: Tensor; kv: Tensor } => {
    // `rope` takes [queries | keys | values], and rotates the first two. The rotary parts are like grouped-query attention
    // with one key head, and a second copy of that key fills the place of the values, which is then dropped.
    const rotaryParts = concat([slice(queries, -1, plainDim), sharedKey, sharedKey], 1);
    const paired = config.ropeInterleaved ? transpose(reshape(rotaryParts, [-1, ropeDim / 2, 2])) : rotaryParts;
    const rotated = rope(reshape(paired, [queries.shape[0], -1]), rotary, queries.shape[1]);
    const rotaryQueries = inHeads(rotated.q, ropeDim);
    const rotaryKeys = expand(slice(inHeads(rotated.kv, ropeDim), 1, 0, 1), rotaryQueries.shape);

    const q = inRows(concat([slice(queries, -1, 0, plainDim), rotaryQueries], -1));
    const keys = inRows(concat([slice(expanded, -1, 0, plainDim), rotaryKeys], -1));
    const kv = concat([keys, inRows(slice(expanded, -1, plainDim))], -1);
    return { q, kv };
  };

  return (x, batch) => {
    const [queryLatent, compressed] = [compressQueries(x), compress(x)];
    const latent = normalize(slice(compressed, -1, 0, kvRank));
    // Under tensor parallelism a rank has some of the heads, and every rank needs the key that they share.
    const sharedKey = inHeads(scope.enterBlock(slice(compressed, -1, kvRank)), ropeDim);
    const rotary = otherRotary(batch, ropeDim, config.ropeTheta, config);
    // The heads are far wider than the latents. So, as in the paper, the backward pass projects them again.
    const { q, kv } = checkpointActivations(() =>
      assemble(
        inHeads(decompressQueries(queryLatent), headDim),
        inHeads(decompress(latent), plainDim + valueDim),
        sharedKey,
        rotary,
      ),
    );
    return merge(attend({ q, kv, mask: batch.mask, headDim, valueDim, scale }));
  };
}

/** The layer that makes the queries' latent, and the one that projects the heads from it. */
function queryProjection(scope: Scope, config: DeepseekConfig): [(x: Tensor) => Tensor, Layer] {
  const { hidden, heads, headDim, queryRank, initStd: std } = config;
  if (queryRank === 0) return [(x) => x, linear(scope.at("q_proj"), hidden, heads * headDim, { bias: false, std })];
  const compress = linear(scope.at("q_a_proj"), hidden, queryRank, { bias: false, std });
  const normalize = rmsNorm(scope.at("q_a_layernorm"), queryRank, LATENT_NORM);
  const decompress = linear(scope.at("q_b_proj"), queryRank, heads * headDim, { bias: false, std });
  return [(x) => normalize(compress(x)), decompress];
}

/** [tokens, heads · size] → [tokens, heads, size] */
function inHeads(x: Tensor, size: number): Tensor {
  return reshape(x, [rowsOf(x), -1, size]);
}

function inRows(x: Tensor): Tensor {
  return reshape(x, [x.shape[0], -1]);
}

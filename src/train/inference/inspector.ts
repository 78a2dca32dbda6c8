/** Looks inside a language model as it reads: where each token is routed, and what it attends to. */
import { collate } from "../../data/batch.ts";
import { type AttentionInputs, specOf } from "../../graph/ops/attention.ts";
import type { Routing } from "../../graph/ops/moe.ts";
import type { Primitives } from "../../graph/primitives.ts";
import type { Io } from "../../graph/program.ts";

import { output, trace } from "../../graph/trace.ts";

import type { Replay, Workspace } from "../../graph/workspace.ts";
import type { AttentionSpec } from "../../kernels/attention/spec.ts";
import type { Tuning } from "../../kernels/tuning.ts";
import type { CommonConfig } from "../../models/architecture.ts";
import { range, sum } from "../../util/math.ts";
import { Blocks, wholeBatchShape } from "../blocks.ts";

export interface LayerInspection {
  /** For each head, [tokens, tokens]: the share of each query's attention that each key gets. */
  attention: Float32Array[];
  /** For each token, its experts, the favourite first. A dense layer has none. */
  experts?: number[][];
}

export class Inspector {
  private readonly attentions: AttentionInputs[] = [];
  /** By layer, since some layers may be dense. */
  private readonly routings = new Map<number, Routing>();
  private readonly replay: Replay;

  /** Traces the model for texts of up to `length` tokens. The rank must hold the whole model. */
  constructor(
    config: CommonConfig,
    primitives: Primitives,
    workspace: Workspace,
    tuning: Tuning,
    private readonly length: number,
  ) {
    const model = new Blocks(config, this.watching(primitives));
    const program = trace(tuning, () => {
      model.body(wholeBatchShape(1, length));
      const tensors = [
        ...this.attentions.flatMap(({ q, kv }, layer) => Object.entries({ [`q ${layer}`]: q, [`kv ${layer}`]: kv })),
        ...[...this.routings].map(([layer, { choices }]) => [`choices ${layer}`, choices]),
      ];
      output(Object.fromEntries(tensors));
    });
    [this.replay] = workspace.load([program]);
  }

  async inspect(tokens: readonly number[]): Promise<LayerInspection[]> {
    const io: Io = { inputs: collate([{ ids: tokens, labels: tokens }], 1, this.length).fields, outputs: {} };
    await this.replay(io);
    return this.attentions.map((inputs, layer) => {
      const [q, kv] = ["q", "kv"].map((name) => new Float32Array(io.outputs[`${name} ${layer}`]));
      const spec = specOf(inputs);
      const attention = range(spec.heads).map((head) =>
        causalWeights(spec, inputs.mask.window, head, tokens.length, q, kv),
      );
      const topK = this.routings.get(layer)?.spec.topK;
      if (!topK) return { attention };
      const choices = [...new Uint32Array(io.outputs[`choices ${layer}`])];
      return { attention, experts: tokens.map((_, token) => choices.slice(token * topK, (token + 1) * topK)) };
    });
  }

  /**
   * Notes each attention's inputs and each router's choices during the trace, much as PyTorch's forward hooks would.
   */
  private watching(inner: Primitives): Primitives {
    const noted = <T>(list: T[], item: T): T => list[list.push(item) - 1];
    return {
      ...inner,
      attention: (name) => (inputs) => inner.attention(name)(noted(this.attentions, inputs)),
      mixture: (count, build) => {
        const mix = inner.mixture(count, build);
        return (x, route) =>
          mix(x, (tokens) => {
            const routing = route(tokens);
            this.routings.set(this.attentions.length - 1, routing);
            return routing;
          });
      },
    };
  }
}

/**
 * One head's attention weights, softmax(scale · q · kᵀ) under the causal mask, as [tokens, tokens]. FlashAttention
 * never stores these, so the host works them out from the queries and keys.
 */
function causalWeights(
  { heads, kvHeads, headDim, valueDim = headDim, scale }: AttentionSpec,
  window: number,
  head: number,
  tokens: number,
  q: Float32Array,
  kv: Float32Array,
): Float32Array {
  const weights = new Float32Array(tokens * tokens);
  for (const query of range(tokens)) {
    const scores = range(query + 1).map((key) => {
      if (window > 0 && query - key >= window) return Number.NEGATIVE_INFINITY;
      const qAt = (query * heads + head) * headDim;
      // Under grouped-query attention, several query heads read the same key head.
      const keyAt = key * kvHeads * (headDim + valueDim) + Math.floor((head * kvHeads) / heads) * headDim;
      let dot = 0;
      for (let i = 0; i < headDim; i++) dot += q[qAt + i] * kv[keyAt + i];
      return scale * dot;
    });
    const peak = Math.max(...scores);
    const exponentials = scores.map((score) => Math.exp(score - peak));
    const total = sum(exponentials);
    for (const [key, exponential] of exponentials.entries()) weights[query * tokens + key] = exponential / total;
  }
  return weights;
}

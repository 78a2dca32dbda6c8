/**
 * The decoder's parts, as plugins get them. A family may have a field of its own under a name that the decoder has
 * since gained, such as "dropout". That field must keep the meaning that the plugin gave it, so these hide it.
 */
import { FAMILIES } from "../families.ts";
import type { Scope } from "../graph/scope.ts";
import type { Tensor } from "../graph/tensor.ts";
import type { Activations, Layer } from "../models/architecture.ts";
import * as configs from "../models/decoder/config.ts";
import * as decoder from "../models/decoder/decoder.ts";
import { causalLm } from "../tasks/causal-lm.ts";

type Config = configs.DecoderConfig;

/** The decoder's fields that a family may take for itself. */
export const REPLACEABLE_FIELDS = [
  "dropout",
  "attentionDropout",
  "loss",
  "qkNorm",
  "zeroInit",
  "embeddingStd",
  "ropeAttentionFactor",
];

export function withoutOwnFields(config: Config): Config {
  const own = FAMILIES.get(config.type)?.ownFields ?? [];
  return { ...config, ...Object.fromEntries(own.map((name) => [name, undefined])) };
}

export function decoderInput(scope: Scope, config: Config): (batch: decoder.TokenBatch) => Activations {
  return decoder.decoderInput(scope, withoutOwnFields(config));
}

/** One pre-norm layer, with Llama's attention. `feedForward` declares the second block, in the layer's scope. */
export function decoderLayer(
  root: Scope,
  config: Config,
  index: number,
  feedForward: (scope: Scope) => decoder.Block,
): Layer<decoder.TokenBatch> {
  return decoder.decoderLayer(root, withoutOwnFields(config), index, feedForward);
}

/** The initial scale of a projection that writes to the residual stream. */
export function residualStd(config: Config): number {
  return configs.residualStd(withoutOwnFields(config));
}

/** A plugin's last part is a head and its loss in one, so that a plugin can wrap both without defining a task. */
export interface OutputStage<Batch> {
  /** Starts the backward pass, and reports the sum over the targets as "loss". */
  loss(activations: Activations, batch: Batch): void;
  /** The logits, [tokens, vocab], as a block of columns for each part of the vocabulary. */
  predict(activations: Activations): Tensor[];
}

/** Llama's final norm and projection to the vocabulary, with the cross-entropy of the next token as the loss. */
export function decoderOutput(scope: Scope, config: Config): OutputStage<decoder.TokenBatch> {
  const head = decoder.decoderHead(scope, withoutOwnFields(config));
  return { loss: (activations, batch) => causalLm.loss(head, activations, batch), predict: head.predict };
}

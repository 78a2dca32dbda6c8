/**
 * An architecture is a neural network without its data or its loss, as an `nn.Module` is in PyTorch. Those two belong
 * to a task (tasks/task.ts), and families.ts pairs the two for each `model.type`. Every architecture has three parts:
 *
 *   batch ─► input ─► layer 0 ─► layer 1 ─► … ─► head ─► the task's loss
 *
 * The parts pass named tensors along, so a pipeline can cut any model between two layers. They are written for one
 * device, and get every weight from a `Scope` (graph/scope.ts), through which sharding, LoRA and precision are applied.
 *
 * Each part is a function that returns a function. The outer one declares weights, like a module's `__init__`, and the
 * inner one is its `forward`. Both run once, while the step is traced. llama.ts is the shortest example.
 *
 * Sequences lie end to end, so where PyTorch has [batch, length, hidden], these files have [tokens, hidden].
 */
import type { z } from "zod";
import type { Totals } from "../graph/metric-accumulator.ts";
import type { Scope } from "../graph/scope.ts";
import type { ShardingTable } from "../graph/sharding.ts";
import type { Tensor } from "../graph/tensor.ts";
import type { Range } from "../util/math.ts";
import type { HuggingFaceFormat } from "./hugging-face/format.ts";

/** The tensors that one part of a model hands to the next, by name. A decoder has only `hidden`, [tokens, hidden]. */
export type Activations = Record<string, Tensor>;

/** The forward pass of one layer. */
export type Layer<Batch> = (activations: Activations, batch: Batch) => Activations;

/** The sizes of one micro-batch on one rank. A program is traced for one such shape. */
export interface BatchShape {
  sequences: number;
  /** How many tokens of each sequence are here. Under context parallelism, that is a part of the sequence. */
  length: number;
  /** Every token's position is below this, so it sizes tables such as RoPE's. */
  positions: number;
  /**
   * The length of the conditioning sequence beside each sequence, or 0 if there is none. The model reads a conditioning
   * sequence but does not predict it: it is an encoder's text, or the patches of images.
   */
  sideLength: number;
  /** How many sequences the global batch has, of which this micro-batch may be one part. */
  globalSequences: number;
  /** The most samples that are packed into one sequence. */
  samples: number;
  /** The tokens that this rank's residual stream holds. That is all of them, except under sequence parallelism. */
  stream: Range;
}

/** The fields that every architecture's config has, and so the only ones that the trainer can rely on. */
export interface CommonConfig {
  type: string;
  layers: number;
}

/** The part after the last layer, which turns activations into predictions. A task computes its loss from a head. */
export interface ModelHead {
  /** The model's root scope, to which the task reports its loss. */
  scope: Scope;
  /** The predictions, [tokens, outputs], as blocks of columns. A large vocabulary's logits take several blocks. */
  predict(activations: Activations): Tensor[];
}

/** The figures that an architecture adds to a step's metrics. Today only a mixture of experts has any. */
export interface ArchitectureMetrics {
  /** The balance loss before its coefficient, averaged over layers and sequences. It is 1 for an even load. */
  auxLoss?: number;
  /** For each layer, each expert's share of the step's assignments. A dense layer's list is empty. */
  expertShares?: number[][];
  /** The share of all the layers' assignments that `model.capacityFactor` dropped. */
  droppedShare?: number;
}

/** `Batch` is what the model needs from its task's `inputs`, and `Head` is what it gives to its task's `loss`. */
export interface Architecture<Config extends CommonConfig = CommonConfig, Batch = unknown, Head = ModelHead> {
  /** The schema of the recipe's `model` section. */
  fields: z.ZodObject;
  /** Makes the config: fills in the fields that follow from others, and throws if they do not fit together. */
  complete(fields: Record<string, unknown>, seqLength: number): Config;
  /** Embeds the batch. */
  input(scope: Scope, config: Config): (batch: Batch) => Activations;
  layer(scope: Scope, config: Config, index: number): Layer<Batch>;
  head(scope: Scope, config: Config): Head;
  /**
   * How many layers each stack has, by recipe field, if there are several stacks, such as an encoder and a decoder. The
   * `index` of `layer` counts through all of them.
   */
  stacks?(config: Config): Record<string, number>;
  /**
   * Layers of one kind in one stack have the same shapes and costs, so a plan can trace one for a whole run of them. By
   * default there is only one kind.
   */
  layerKind?(config: Config, index: number): unknown;
  /** The default of `lora.targets`, if the attention's projections are not named as Llama's are. */
  loraTargets?: string;
  /** Whether the config keeps the weight of this name from training. */
  isFrozen?(config: Config, name: string): boolean;
  /** Turns the sums that the layers gave to `scope.report` during a step into metrics. */
  metrics?(totals: Totals, config: Config, globalSequences: number): ArchitectureMetrics;
  /** Says how tensor parallelism cuts each weight, and which sizes a layout must therefore divide. */
  sharding(config: Config): ShardingTable;
  huggingFace: HuggingFaceFormat<Config>;
}

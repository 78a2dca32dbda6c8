import type { z } from "zod";
import type { Scope } from "../graph/scope.ts";
import type { ShardingTable } from "../graph/sharding.ts";
import type { Totals } from "../graph/tallies.ts";
import type { Tensor } from "../graph/tensor.ts";
import type { TensorSource } from "../io/safetensors.ts";

/** What one stage of a model hands to the next. */
export type Activations = Record<string, Tensor>;

export interface BatchShape {
  sequences: number;
  /** The tokens of each sequence in this batch. */
  length: number;
  /** Every position is below this. */
  positions: number;
  /** The sequences in the whole step, of which this batch may be one part. */
  globalSequences: number;
}

/** What the trainer reads of any family's config. */
export interface CommonConfig {
  type: string;
  layers: number;
  vocab: number;
  /** The longest sequence that the model is meant for. */
  context: number;
}

export interface OutputStage<Batch> {
  /** Starts the backward pass, and reports the sum over the targets as "loss". */
  loss(activations: Activations, batch: Batch): void;
  /** A tensor for each block of the vocabulary. */
  logits(activations: Activations): Tensor[];
}

/** Figures of a family's own that join a step's metrics. */
export interface FamilyMetrics {
  /** The balance loss before its coefficient, averaged over layers and sequences. It is 1 for an even load. */
  auxLoss?: number;
  /** For each layer, each expert's share of the step's assignments. */
  expertShares?: number[][];
}

/** How a family is written in a Hugging Face folder. Its weights have those names already. */
export interface HuggingFaceFormat<Config> {
  /** The recipe's model fields for a config.json. It throws for a setting that we would otherwise ignore. */
  readConfig(json: Record<string, unknown>): Record<string, unknown>;
  writeConfig(config: Config): Record<string, unknown>;
  /** Presents other spellings of the weights under the usual names. */
  readWeights?(source: TensorSource): TensorSource;
}

/** A kind of model: an input stage, a list of layers and an output stage. A batch is the family's own affair. */
export interface Family<Config extends CommonConfig = CommonConfig, Batch = unknown> {
  /** The recipe's model fields. */
  fields: z.ZodObject;
  /** Fills in the fields that follow from others, and throws if they do not fit together. */
  complete(fields: Record<string, unknown>, seqLength: number): Config;
  /** Traces the upload of one micro-batch. */
  batch(config: Config, shape: BatchShape): Batch;
  input(scope: Scope, config: Config): (batch: Batch) => Activations;
  layer(scope: Scope, config: Config, index: number): (activations: Activations, batch: Batch) => Activations;
  output(scope: Scope, config: Config): OutputStage<Batch>;
  metrics?(totals: Totals, config: Config, globalSequences: number): FamilyMetrics;
  sharding(config: Config): ShardingTable;
  huggingFace: HuggingFaceFormat<Config>;
}

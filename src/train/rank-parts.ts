/** Builds what one rank's step is made of. This is where a model meets its layout. It needs no device and no peers. */

import { samplesPerRow } from "../data/batch.ts";
import { InputError } from "../errors.ts";
import { alikeLayers, architectureOf, depthOf, isUserDefined, lengthsOf, taskOf } from "../families.ts";
import { MetricAccumulator } from "../graph/metric-accumulator.ts";
import { Scalers } from "../graph/ops/fp8.ts";
import type { Quantizer } from "../graph/ops/linear.ts";
import { unfusedAttention } from "../graph/ops/unfused-attention.ts";
import { type Primitives, plainPrimitives } from "../graph/primitives.ts";
import { type Program, stateWrittenBy } from "../graph/program.ts";
import { isUncut } from "../graph/sharding.ts";
import { state } from "../graph/tensor.ts";
import { trace } from "../graph/trace.ts";
import { Bucket, scalerNameOf, type WeightSpec, Weights } from "../graph/weights.ts";
import type { Tuning } from "../kernels/tuning.ts";
import type { Activations, BatchShape } from "../models/architecture.ts";
import type { Progress } from "../optim/clip.ts";
import type { Optimizer } from "../optim/optimizer.ts";
import { OPTIMIZERS } from "../optim/registry.ts";
import { withContextParallelism } from "../parallel/context/context.ts";
import { DataParallel } from "../parallel/data/data-parallel.ts";
import { withExpertParallelism } from "../parallel/expert.ts";
import { Mesh } from "../parallel/mesh.ts";
import { type PipelineChunk, withPipelineParallelism } from "../parallel/pipeline.ts";
import { chunksOfStage, layersOf } from "../parallel/placement.ts";
import { ownStream, withTensorParallelism } from "../parallel/tensor.ts";
import type { Task } from "../tasks/task.ts";
import type { Range } from "../util/math.ts";
import { attentionDropoutOf, Blocks, runsInFp8, treatmentOf } from "./blocks.ts";
import { DropoutKeys } from "./dropout.ts";
import { withLora } from "./lora/wrap.ts";
import type { Recipe } from "./recipe/fields.ts";

/** Some consecutive layers of the model, and their place in the pipeline. */
export type Chunk = PipelineChunk & { blocks: Blocks; layerRange: Range };

export interface RankParts {
  recipe: Recipe;
  mesh: Mesh;
  /** Chooses each kernel's variant. */
  tuning: Tuning;
  /** The shape of one micro-batch on this rank. */
  shape: BatchShape;
  /** Declares the inputs and computes the loss. See tasks/task.ts. */
  task: Task;
  /** The chunks that this rank runs. There are several only in an interleaved or V-shaped pipeline. */
  chunks: Chunk[];
  /** Holds the weights, and sums their gradients over the replicas. See parallel/data/data-parallel.ts. */
  dataParallel: DataParallel;
  optimizer: Optimizer;
  progress: Progress;
  metrics: MetricAccumulator;
  /** The scales of the fp8 layers. In other precisions it is empty. */
  scalers: Scalers;
}

/** Each wraps the primitives before it, so a model's call passes through tensor parallelism first. */
const WRAPPERS = [withPipelineParallelism, withExpertParallelism, withContextParallelism, withTensorParallelism];

/** A plan saves time by tracing only some of a chunk's layers, which `isTraced` chooses. */
export function buildRankParts(
  recipe: Recipe,
  rank: number,
  tuning: Tuning,
  isTraced = (_layer: number, _chunk: Range): boolean => true,
): RankParts {
  const { model, parallel, optim } = recipe;
  const mesh = new Mesh(parallel, rank);
  const shape = microBatchShape(recipe, mesh);
  const dataParallel = new DataParallel(mesh, (spec) => treatmentOf(recipe, spec));
  const [metrics, scalers, optimizer] = [new MetricAccumulator(), new Scalers(), OPTIMIZERS[optim.name]];
  const progress = { tensor: state("the optimizer's progress", [3]), betas: optimizer.betas?.(optim) };
  const place = { recipe, mesh, tuning, shape };

  const primitives = shardedPrimitives(place, dataParallel.weights, metrics, scalers);
  const chunks = chunksOfStage(parallel, mesh.along("pp").index).map((number): Chunk => {
    const layerRange = layersOf(parallel, depthOf(model), number);
    const blocks = new Blocks(model, primitives, layerRange, (layer) => isTraced(layer, layerRange));
    return { blocks, number, layerRange, arriving: number > 0 ? activationsBefore(place, layerRange.start) : {} };
  });
  return { ...place, task: taskOf(model), chunks, dataParallel, optimizer, progress, metrics, scalers };
}

/** Refuses a user's loss that reaches no weight, as PyTorch's `backward()` does. One pipeline stage alone cannot tell. */
export function checkTrains({ recipe }: RankParts, passes: readonly Program[][]): void {
  const isWhole = isUserDefined(recipe.model) && recipe.parallel.pp === 1;
  if (!isWhole || passes.some(([, ...backward]) => stateWrittenBy(backward.flat()).size > 0)) return;
  throw new InputError(
    "The loss depends on no weight that trains. Look for a detach or a comparison on the way to it.",
  );
}

/** The primitives for generation, on a rank that holds the whole model. `base` leaves any LoRA adapter out. */
export function inferencePrimitives({ recipe, dataParallel: { weights } }: RankParts, base = false): Primitives {
  const plain = { ...plainPrimitives(weights, new MetricAccumulator()), report() {} };
  return base ? plain : withLora(plain, weights, recipe.lora);
}

type Place = Pick<RankParts, "recipe" | "mesh" | "tuning" | "shape">;

function microBatchShape(recipe: Recipe, mesh: Mesh): BatchShape {
  const { microBatch: sequences, globalBatch: globalSequences } = recipe.data;
  const lengths = lengthsOf(recipe);
  const length = lengths.positions / recipe.parallel.cp;
  const stream = ownStream(mesh, sequences * length);
  return { sequences, globalSequences, length, ...lengths, samples: samplesPerRow(recipe.data), stream };
}

/** The plain primitives, wrapped in dropout, in LoRA and then in each kind of parallelism. */
function shardedPrimitives(
  { recipe, mesh, shape }: Place,
  weights: Weights,
  metrics: MetricAccumulator,
  scalers: Scalers,
): Primitives {
  const { model, lora, trainer } = recipe;
  const table = architectureOf(model).sharding(model);
  const quantizerOf = (spec: WeightSpec): Quantizer | undefined =>
    trainer.precision === "fp8" && runsInFp8(table, spec) ? scalers.declare(scalerNameOf(spec)) : undefined;
  const plain = plainPrimitives(weights, metrics, quantizerOf);
  if (model.attention === "unfused") plain.attention = () => unfusedAttention;
  const keys = new DropoutKeys(trainer.seed, shape, mesh, table);
  const adapted = withLora(keys.withDropout(plain), weights, lora, keys);
  const sharded = WRAPPERS.reduce((inner, wrap) => wrap(inner, mesh, table), adapted);
  // Ring attention replaces the attention inside it, so these settings go in from outside, with the inputs.
  const attention: Primitives["attention"] = (name) => {
    const attend = sharded.attention(name);
    if (isUncut(table, { name })) return attend; // A vision tower keeps its plain attention.
    const quantize = trainer.fp8Attention ? scalers.declare(name) : undefined;
    const rate = attentionDropoutOf(model);
    return (inputs) => attend({ ...inputs, quantize, dropout: keys.ofAttention(rate, inputs.q, inputs.headDim) });
  };
  return { ...sharded, attention };
}

/**
 * The shapes that a pipeline stage will receive if it starts at `layer`. They come from a trace of the earlier layers
 * that is thrown away, so no model has to declare them. Of each run of alike layers, the first and last are enough.
 */
function activationsBefore(place: Place, layer: number): Activations {
  const { recipe, tuning, shape } = place;
  const runs = alikeLayers(recipe.model).filter(({ start }) => start < layer);
  const { start, count } = runs[runs.length - 1];
  const weights = new Weights((spec) => new Bucket(spec, treatmentOf(recipe, spec)));
  const blocks = new Blocks(
    recipe.model,
    shardedPrimitives(place, weights, new MetricAccumulator(), new Scalers()),
    { start: 0, count: layer === start + count ? layer : start + 1 },
    (index) => runs.some((run) => index === run.start || index === run.start + run.count - 1),
  );
  let shapes: Activations = {};
  trace(tuning, () => {
    shapes = blocks.body(shape);
  });
  return shapes;
}

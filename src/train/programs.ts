/** One rank's programs. This is where a model meets its layout. Tracing needs no device and no peers. */
import { samplesPerRow } from "../data/batch.ts";
import { forget, traceWithGradients } from "../graph/autodiff.ts";
import { fuseAdditions } from "../graph/fuse.ts";
import { adamw, sumSquares } from "../graph/ops/adamw.ts";
import { unfusedAttention } from "../graph/ops/unfused-attention.ts";
import { type Primitives, plainPrimitives } from "../graph/primitives.ts";
import type { Program } from "../graph/program.ts";
import { Tallies } from "../graph/tallies.ts";
import { state } from "../graph/tensor.ts";
import { input, labelled, trace } from "../graph/trace.ts";
import { BUCKET_WIDTH, Bucket, Weights } from "../graph/weights.ts";
import { type Range, range } from "../kernels/kernel.ts";
import type { Tuning } from "../kernels/tuning.ts";
import type { Activations, BatchShape } from "../models/family.ts";
import { familyOf } from "../models/registry.ts";
import { withContextParallelism } from "../parallel/context.ts";
import {
  borrowing,
  ShardedBucket,
  shareWeights,
  sumEverywhere,
  sumGradients,
  zeroGradients,
} from "../parallel/data.ts";
import { withExpertParallelism } from "../parallel/expert.ts";
import type { Mesh } from "../parallel/mesh.ts";
import { layersOf, receiveActivations, sendActivations, withPipelineParallelism } from "../parallel/pipeline.ts";
import { ownStream, withTensorParallelism } from "../parallel/tensor.ts";
import type { Recipe } from "./recipe-fields.ts";
import { Stage } from "./stages.ts";

const WRAPPERS = [withPipelineParallelism, withExpertParallelism, withContextParallelism, withTensorParallelism];

export class Programs {
  readonly weights: Weights<ShardedBucket>;
  readonly tallies = new Tallies();
  /** See kernels/adamw. */
  readonly progress = state("the optimizer's progress", [3]);
  /** The chunks of the model that this rank runs. Without a pipeline, chunk 0 is all of it. */
  readonly chunks: { number: number; stage: Stage; arriving?: Activations }[];
  private readonly shape: BatchShape;

  constructor(
    private readonly recipe: Recipe,
    private readonly mesh: Mesh,
    private readonly tuning: Tuning,
  ) {
    const { model, parallel, data } = recipe;
    const length = data.seqLength / parallel.cp;
    this.shape = {
      sequences: data.microBatch,
      globalSequences: data.globalBatch,
      length,
      positions: data.seqLength,
      samples: samplesPerRow(data),
      stream: ownStream(mesh, data.microBatch * length),
    };
    this.weights = new Weights((spec) => new ShardedBucket(spec, mesh));
    const primitives = this.primitives(this.weights, this.tallies);
    this.chunks = range(parallel.virtualStages).map((visit) => {
      const number = visit * parallel.pp + mesh.along("pp").index;
      const layers = layersOf(parallel, model.layers, number);
      const arriving = number > 0 ? this.outputOf({ start: 0, count: layers.start }) : undefined;
      return { number, stage: new Stage(model, primitives, layers), arriving };
    });
  }

  /** One micro-batch's forward and backward pass through one chunk. They add to the gradients. */
  training(chunk: Chunk): Program[] {
    return fuseAdditions(traceWithGradients(this.tuning, () => this.run(chunk)));
  }

  evaluation(chunk: Chunk): Program {
    return fuseAdditions([trace(this.tuning, () => this.run(chunk))])[0];
  }

  /** After the last micro-batch. */
  reduction(): Program {
    return trace(this.tuning, () => sumGradients(this.weights.buckets));
  }

  update(): Program {
    const { optim } = this.recipe;
    const { buckets } = this.weights;
    const groups = buckets.map((bucket) => ({
      weights: bucket.ownedState("weights"),
      gradients: bucket.ownedState("gradients"),
      means: bucket.ownedState("means"),
      variances: bucket.ownedState("variances"),
      weightDecay: bucket.decays ? optim.weightDecay : 0,
      average: optim.ema ? { tensor: bucket.ownedState("averages"), decay: optim.ema } : undefined,
    }));
    // Each weight counts once in the norm, however many ranks hold it.
    const counted = buckets.filter(({ isPrimary }) => isPrimary).map((bucket) => bucket.ownedState("gradients"));
    return trace(this.tuning, () =>
      labelled("the optimizer", () => {
        const lr = input("lr", [1], "f32");
        const squares = sumSquares(counted, BUCKET_WIDTH);
        sumEverywhere(this.mesh, squares);
        this.tallies.add("verdict", adamw(groups, { squares, lr, progress: this.progress }, optim));
        shareWeights(buckets);
      }),
    );
  }

  /** Instead of the update, to undo a step. */
  discard(): Program {
    return trace(this.tuning, () => zeroGradients(this.weights.buckets));
  }

  private run({ number, stage, arriving }: Chunk): void {
    const stages = this.mesh.along("pp");
    const { buckets } = this.weights;
    const { activations, batch } = stage.body(this.shape, {
      receive: arriving && (() => receiveActivations(stages, number, arriving)),
      around: (run, isLayer) =>
        borrowing(buckets, isLayer && this.recipe.trainer.recompute ? () => forget(run, Object.values) : run),
    });
    const { output } = stage;
    if (output) labelled("the output", () => borrowing(buckets, () => output.loss(activations, batch)));
    else sendActivations(stages, number, activations);
  }

  private primitives(weights: Weights, tallies: Tallies): Primitives {
    const table = familyOf(this.recipe.model.type).sharding(this.recipe.model);
    const plain = plainPrimitives(weights, tallies);
    if (this.recipe.model.attention === "unfused") plain.attention = () => unfusedAttention;
    return WRAPPERS.reduce((inner, wrap) => wrap(inner, this.mesh, table), plain);
  }

  /** The shapes that these layers hand on, from a trace that is thrown away. So no family has to declare them. */
  private outputOf(layers: Range): Activations {
    const stage = new Stage(
      this.recipe.model,
      this.primitives(new Weights((spec) => new Bucket(spec)), new Tallies()),
      layers,
    );
    let shapes: Activations = {};
    trace(this.tuning, () => {
      shapes = stage.body(this.shape).activations;
    });
    return shapes;
  }
}

type Chunk = Programs["chunks"][number];

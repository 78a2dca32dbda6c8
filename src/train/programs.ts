/** The programs of a training run. Tracing them needs no device. */
import { traceWithGradients } from "../graph/autodiff.ts";
import { adamw, sumSquares } from "../graph/ops/adamw.ts";
import { plainPrimitives } from "../graph/primitives.ts";
import type { Program } from "../graph/program.ts";
import { Tallies } from "../graph/tallies.ts";
import { state } from "../graph/tensor.ts";
import { input, labelled, trace } from "../graph/trace.ts";
import { BUCKET_WIDTH, Weights } from "../graph/weights.ts";
import type { Tuning } from "../kernels/tuning.ts";
import type { Recipe } from "./recipe-fields.ts";
import { type BuiltModel, buildModel } from "./stages.ts";

export class Programs {
  readonly weights = new Weights();
  readonly tallies = new Tallies();
  /** See kernels/adamw. */
  readonly progress = state("the optimizer's progress", [3]);
  private readonly model: BuiltModel;

  constructor(
    private readonly recipe: Recipe,
    private readonly tuning: Tuning,
  ) {
    this.model = buildModel(recipe.model, plainPrimitives(this.weights, this.tallies));
  }

  /** One micro-batch. It adds to the gradients. */
  training(): [forward: Program, backward: Program] {
    return traceWithGradients(this.tuning, () => this.loss());
  }

  evaluation(): Program {
    return trace(this.tuning, () => this.loss());
  }

  update(): Program {
    const { optim } = this.recipe;
    const groups = this.weights.buckets.map((bucket) => ({
      weights: bucket.state("weights"),
      gradients: bucket.state("gradients"),
      means: bucket.state("means"),
      variances: bucket.state("variances"),
      weightDecay: bucket.decays ? optim.weightDecay : 0,
    }));
    return trace(this.tuning, () =>
      labelled("the optimizer", () => {
        const lr = input("lr", [1], "f32");
        const squares = sumSquares(
          groups.map(({ gradients }) => gradients),
          BUCKET_WIDTH,
        );
        this.tallies.add("verdict", adamw(groups, { squares, lr, progress: this.progress }, optim));
      }),
    );
  }

  private loss(): void {
    const { microBatch, globalBatch, seqLength } = this.recipe.data;
    const shape = { sequences: microBatch, globalSequences: globalBatch, length: seqLength, positions: seqLength };
    const { activations, batch } = this.model.body(shape);
    labelled("the output", () => this.model.output.loss(activations, batch));
  }
}

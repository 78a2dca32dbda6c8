/**
 * Builds a model from its architecture (models/architecture.ts), either whole or as the part that a pipeline stage
 * holds. Building it only declares weights. Nothing is computed until its blocks are traced, as step.ts does.
 */
import { architectureOf, depthOf, taskOf } from "../families.ts";
import { MetricAccumulator } from "../graph/metric-accumulator.ts";
import { isTensor, Operands } from "../graph/operands.ts";
import { type Primitives, plainPrimitives } from "../graph/primitives.ts";
import type { Origin } from "../graph/program.ts";
import { Scope } from "../graph/scope.ts";
import { type ShardingTable, splitOf } from "../graph/sharding.ts";
import { labelled } from "../graph/trace.ts";
import { Bucket, type Treatment, type WeightSpec, Weights } from "../graph/weights.ts";
import type { Activations, BatchShape, CommonConfig, Layer, ModelHead } from "../models/architecture.ts";
import { transformerFields } from "../models/transformer.ts";
import { OPTIMIZERS } from "../optim/registry.ts";
import type { Lengths } from "../tasks/generation.ts";
import { type Range, range } from "../util/math.ts";
import { isFactor, moduleNameOf } from "./lora/names.ts";
import { quantizationOf } from "./lora/quantized-base.ts";
import { withLora } from "./lora/wrap.ts";
import type { Recipe } from "./recipe/fields.ts";

/**
 * Some consecutive layers of a model, with its input if they are the first and its head if they are the last. Each of
 * these blocks has a label, under which its instructions appear in error messages and profiles.
 */
export class Blocks {
  readonly embed?: Origin & { run(batch: unknown): Activations };
  readonly layers: (Origin & { run: Layer<unknown> })[] = [];
  readonly head?: Origin & ModelHead;

  /**
   * Declares the stage's weights through `primitives`, which decide how they are sharded and adapted. By default the
   * stage is the whole model. A plan saves time by keeping only the layers that `isTraced` chooses.
   */
  constructor(
    private readonly config: CommonConfig,
    primitives: Primitives,
    { start, count }: Range = { start: 0, count: depthOf(config) },
    isTraced = (_layer: number): boolean => true,
  ) {
    const [architecture, scope] = [architectureOf(config), new Scope(primitives)];
    if (start === 0) this.embed = block("the input", architecture.input(scope, config));
    for (const layer of range(count).map((offset) => start + offset)) {
      const run = architecture.layer(scope, config, layer);
      if (isTraced(layer)) this.layers.push({ ...block(`layer ${layer}`, run), layer });
    }
    if (start + count === depthOf(config)) this.head = { ...architecture.head(scope, config), label: "the output" };
  }

  /** Traces the forward pass up to the head. Inference uses this, whereas training uses `runChunk` in step.ts. */
  body(shape: BatchShape): Activations {
    return this.stages(taskOf(this.config).inputs(this.config, shape)).at(-1) as Activations;
  }

  /** The activations after the input and after each layer. */
  stages(batch: unknown): Activations[] {
    const { embed, layers } = this;
    const stages = [embed ? labelled(embed, () => embed.run(batch)) : {}];
    for (const [index, layer] of layers.entries()) stages.push(labelled(layer, () => layer.run(stages[index], batch)));
    return stages;
  }
}

/** Labels a block, and checks what it returns, since a plugin's block may return anything. */
function block<Inputs extends unknown[]>(
  label: string,
  run: (...inputs: Inputs) => Activations,
): Origin & { run: typeof run } {
  const checked = (...inputs: Inputs): Activations => {
    const made = run(...inputs);
    const check = new Operands("A model");
    check.require(
      made instanceof Object && !isTensor(made),
      `${label} to return its tensors by name, as in { hidden }`,
      made,
    );
    for (const [name, x] of Object.entries(made)) {
      check.require(isTensor(x), `"${name}" from ${label} to be a tensor`, x);
    }
    return made;
  };
  return { label, run: checked };
}

/**
 * The name, whole shape, initialisation and role of each of a model's weights, in order of declaration. A tied one comes
 * once.
 */
export function weightSpecs(config: CommonConfig, lora?: Recipe["lora"]): WeightSpec[] {
  const weights = new Weights((spec) => new Bucket(spec));
  const plain = plainPrimitives(weights, new MetricAccumulator());
  new Blocks(config, lora ? withLora(plain, weights, lora) : plain);
  const wholes = weights.pieces.map(
    ({ spec: { name, shape, init, layer, expert, isLinear, isConvolution, isEmbedding, balanceRate } }) => ({
      name,
      shape,
      init,
      layer,
      expert,
      isLinear,
      isConvolution,
      isEmbedding,
      balanceRate,
    }),
  );
  return [...new Map(wholes.map((spec) => [spec.name, spec])).values()];
}

/** The type that a weight is computed in, and whether it is frozen. LoRA freezes all but its own factors. */
export function treatmentOf({ model, lora, optim, trainer }: Recipe, spec: WeightSpec): Treatment {
  const { name } = spec;
  const isFrozen = (lora.rank > 0 && !isFactor(name)) || (architectureOf(model).isFrozen?.(model, name) ?? false);
  const needsWholeMatrices = !isFrozen && OPTIMIZERS[optim.name].matrixStateNames !== undefined && isLayerMatrix(spec);
  // A router's bias moves by steps that are too small for bf16 to hold.
  const isF32 = trainer.precision === "f32" || spec.balanceRate !== undefined;
  return {
    dtype: isF32 ? "f32" : "bf16",
    isFrozen,
    isFp8: trainer.fp8ParamGather && spec.isLinear && runsInFp8(architectureOf(model).sharding(model), spec),
    needsWholeMatrices,
    quantized: quantizationOf({ model, lora }, spec),
  };
}

/** fp8 is for the large projections, which are those that tensor parallelism cuts. Routers and the two ends stay bf16. */
export function runsInFp8(table: ShardingTable, linear: WeightSpec): boolean {
  const split = splitOf(table, linear);
  return split !== undefined && split !== "partial";
}

/** A plugin's own field of this name keeps the meaning that the plugin gave it. */
export function attentionDropoutOf(model: Recipe["model"]): number {
  const isOurs = architectureOf(model).fields.shape.attentionDropout === transformerFields.shape.attentionDropout;
  return isOurs ? Number(model.attentionDropout ?? 0) : 0;
}

/** Whether the model gets any attention from its scope. `attention` of shardlab/nn does not, so no wrapper sees it. */
export function attendsThroughScope(config: CommonConfig): boolean {
  const plain = plainPrimitives(new Weights((spec) => new Bucket(spec)), new MetricAccumulator());
  const names: string[] = [];
  const attention: Primitives["attention"] = (name) => {
    names.push(name);
    return plain.attention(name);
  };
  new Blocks(config, { ...plain, attention });
  return names.length > 0;
}

/**
 * Whether a weight is a projection inside one of the model's layers. T5's table of position biases is in a layer, but
 * is no projection. A numbered module that is itself a projection, such as "merger.mlp.0", is no layer.
 */
function isLayerMatrix({ name, shape, layer, isEmbedding }: WeightSpec): boolean {
  return shape.length === 2 && !isEmbedding && layer !== undefined && moduleNameOf(name) !== layer;
}

/** The shape of a batch that one rank has to itself, with one sample in each sequence, as in inference. */
export function wholeBatchShape(
  sequences: number,
  length: number,
  { positions = length, sideLength = 0 }: Partial<Lengths> = {},
): BatchShape {
  const stream = { start: 0, count: sequences * length };
  return { sequences, globalSequences: sequences, length, positions, sideLength, samples: 1, stream };
}

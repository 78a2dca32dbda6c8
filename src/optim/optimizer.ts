/**
 * What an optimizer is. It sees flat tensors of weights and gradients, and knows nothing of layers or ranks. So one
 * optimizer serves every model and layout, and its state is allocated, sharded, planned and saved for it.
 * "An optimizer" in docs/extending.md shows how to add one.
 */
import type { z } from "zod";
import { quadsOf, type Tensor } from "../graph/tensor.ts";
import { launch } from "../graph/trace.ts";
import type { Treatment } from "../graph/weights.ts";
import { type UpdateRule, updateKernel } from "../kernels/optimizer/update.ts";

/** The rows of one bucket of weights that this rank updates. All its tensors have the same shape. */
export interface OwnedPart {
  /** Always f32. Under mixed precision these are the master weights. */
  weights: Tensor;
  gradients: Tensor;
  /** Under mixed precision, the bf16 copy of the weights that the model reads. */
  roundedWeights?: Tensor;
  /** The optimizer's state of this name. It starts as zeros. */
  state(name: string): Tensor;
  /** Whether weight decay applies. It does to matrices, and not to norms' gains or to biases. */
  decays: boolean;
  /** Whether these are the layers' matrices, for an optimizer that has `matrixStateNames`. */
  needsWholeMatrices?: boolean;
  /** Set if these are routers' biases, which balance.ts updates, and no optimizer. */
  balanceRate?: number;
  /** Of the ranks that update these same rows, whether this is the one that counts them in the gradient's norm. */
  isPrimary: boolean;
}

/** What clipping has decided about this step, as two tensors on the GPU. kernels/optimizer/clip.ts has their layout. */
export interface ClipState {
  /** The gradient's norm, whether that is not finite, and the factor by which to scale the gradient. */
  clip: Tensor;
  /** The number of updates so far, and the bias corrections for the optimizer's `betas`. */
  progress: Tensor;
}

/** The recipe's `optim` section: the optimizer's own fields, the peak rate, and the decay that it must honour. */
export type SettingsOf<Fields extends z.ZodObject> = z.infer<Fields> & { lr: number; weightDecay: number };

/**
 * Replaces the gradients of the parts that `needsWholeMatrices`, a matrix at a time. `transform` is given each matrix
 * whole, however it is sharded, and returns one of the same shape. See parallel/data/whole-matrices.ts.
 */
export type MapWholeGradients = (transform: (gradient: Tensor) => Tensor) => void;

export interface Optimizer<Fields extends z.ZodObject = z.ZodObject> {
  /** Its own recipe fields under `optim`, with their defaults. */
  fields: Fields;
  /** It keeps a value of each of these names for every weight. A checkpoint stores them as `NAME.<weight's name>`. */
  stateNames: readonly string[];
  /**
   * An optimizer that updates the layers' matrices as wholes keeps this state for them, instead of `stateNames`. Those
   * matrices then get buckets of their own.
   */
  matrixStateNames?: readonly string[];
  /** The decay rates of its two moving averages, if it wants their bias corrections kept in `progress`. */
  betas?(settings: SettingsOf<Fields>): [number, number];
  /**
   * Traces the update. It must scale the gradients as `clip` says, leave the weights and its state alone if their norm
   * is not finite, and zero the gradients in either case. `updateElementwise` does all three.
   */
  update(
    parts: readonly OwnedPart[],
    clip: ClipState,
    lr: Tensor,
    settings: SettingsOf<Fields>,
    mapWholeGradients: MapWholeGradients,
  ): void;
}

/** The names of the state that an optimizer keeps for a weight that is treated in this way. */
export function stateNamesOf(optimizer: Optimizer, { needsWholeMatrices }: Treatment): readonly string[] {
  return (needsWholeMatrices && optimizer.matrixStateNames) || optimizer.stateNames;
}

/** Traces an update in which each weight depends only on its own gradient and state. It takes one launch. */
export function updateElementwise(
  { weights, gradients, state }: OwnedPart,
  stateNames: readonly string[],
  inputs: ClipState & { lr: Tensor },
  rule: UpdateRule,
): void {
  const states = Object.fromEntries(stateNames.map((name) => [name, state(name)]));
  launch(updateKernel(quadsOf(weights), stateNames, rule), { weights, gradients, ...states, ...inputs });
}

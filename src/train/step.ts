/**
 * One training step, as every rank takes it. A rank holds one part of the run, as one process and its GPU do under
 * `torchrun`, and a run without parallelism is simply one rank.
 *
 * In PyTorch the step would be:
 *
 *   for micro_batch in batch:
 *       model(micro_batch).backward()               # passes
 *   all_reduce(gradients)                           # reduce
 *   clip_grad_norm_(model.parameters(), max_norm)   # update
 *   optimizer.step(); optimizer.zero_grad()
 *
 * Here it has two halves. `traceStep` runs once, before training, on tensors that have a shape but no data. It computes
 * nothing, and only records programs, which are lists of kernel launches and collectives. `trainStep` then replays
 * those programs for every batch. docs/architecture.md follows a batch through both. The other paths in this file start
 * from src/.
 */

import type { Batch } from "../data/batch.ts";
import { checkpointActivations, traceWithGradients } from "../graph/autodiff.ts";
import { castToFp8 } from "../graph/fp8-weights.ts";
import { CLIP_METRIC } from "../graph/metric-accumulator.ts";
import { rescale } from "../graph/ops/fp8.ts";
import { fuseAdditions } from "../graph/passes/fuse.ts";
import { pruned } from "../graph/passes/prune.ts";
import { splitBackward } from "../graph/passes/split-backward.ts";
import type { Program } from "../graph/program.ts";
import { input, labelled, trace } from "../graph/trace.ts";
import { updateRouterBiases } from "../optim/balance.ts";
import { clipByNorm } from "../optim/clip.ts";
import { updateEma } from "../optim/ema.ts";
import { roundMasterWeights } from "../optim/master-weights.ts";
import { globalSquaredNorm, shareFp8Peaks } from "../parallel/global-statistics.ts";
import { overlapped } from "../parallel/overlap/overlap.ts";
import { receiveActivations, sendActivations } from "../parallel/pipeline.ts";
import { splitsBackward } from "../parallel/placement.ts";
import type { Action } from "../parallel/schedules/action.ts";
import type { MicroBatch } from "./micro-batches.ts";
import type { Chunk, RankParts } from "./rank-parts.ts";

export interface StepPrograms {
  /**
   * For each of the rank's chunks, the passes of one micro-batch, which add to the gradients: forward and backward,
   * and under a zero-bubble schedule a third for the weights' gradients.
   */
  passes: Program[][];
  reduce: Program;
  update: Program;
}

/** The step's programs on a device, ready to replay. train/cluster/load-step.ts puts them there. */
export interface LoadedStep {
  /** The order of this rank's passes, such as 1F1B. See parallel/schedule.ts. */
  schedule: readonly Action[];
  /** Takes this rank's share of a global batch. See train/micro-batches.ts. */
  splitBatch(batch: Batch): MicroBatch[];
  /** By the chunk's number. */
  passes: Record<number, Record<Action["pass"], (microBatch: MicroBatch) => Promise<void>>>;
  reduce(): Promise<void>;
  update(lr: number): Promise<void>;
}

/** Records the step's programs. The parts are built in train/rank-parts.ts. */
export function traceStep(parts: RankParts): StepPrograms {
  const { chunks, dataParallel, tuning, mesh } = parts;
  // Autodiff derives each backward program. Pruning then removes the gradients of frozen weights, and fusing moves
  // each addition into the kernel before it.
  const passes = chunks.map((chunk) => {
    const [forward, backward] = fuseAdditions(pruned(traceWithGradients(tuning, () => runChunk(parts, chunk))));
    // A zero-bubble schedule takes the weights' gradients later, in a pass of their own.
    return splitsBackward(mesh.layout) ? [forward, ...splitBackward(backward)] : [forward, backward];
  });
  // DDP all-reduces the gradients here, and ZeRO-1 reduce-scatters them. ZeRO-2 and FSDP have reduce-scattered each
  // block's already, during the backward passes. See parallel/data/ddp.ts, zero1.ts, zero2.ts and fsdp.ts.
  // Under all four, the copies of a tied or tensor-parallel weight are also summed here: see data-parallel.ts there.
  const reduce = trace(tuning, () => dataParallel.reduceGradients());
  // Tensor cores round their operands to f16, which is too coarse for the matmuls of an optimizer such as Muon.
  const inF32 = { ...tuning, tensorCores: undefined };
  const update = trace(inF32, () => labelled({ label: "the optimizer" }, () => updateWeights(parts)));
  // Overlap starts the same collectives earlier, and waits for them later. See parallel/overlap/overlap.ts.
  return { passes, reduce, update, ...(mesh.layout.overlap && overlapped(passes, dataParallel, tuning)) };
}

/**
 * The forward pass of one micro-batch through one chunk. A chunk is a run of consecutive layers, and without a pipeline
 * it is the whole model. Tensor, context and expert parallelism are inside the layers: see parallel/tensor.ts,
 * context/ and expert.ts.
 */
export function runChunk({ recipe, task, shape, dataParallel, mesh }: RankParts, chunk: Chunk): void {
  const { embed, layers, head } = chunk.blocks;
  const batch = task.inputs(recipe.model, shape);
  // The embedding, each layer and the head are the chunk's blocks. FSDP all-gathers a block's weights as the block needs
  // them and drops them when it ends, in both passes.
  const { withWeights } = dataParallel;

  let x = embed ? labelled(embed, () => withWeights(() => embed.run(batch))) : receiveActivations(mesh, chunk);
  for (const layer of layers) {
    const forward = () => layer.run(x, batch);
    // Activation checkpointing saves only the activations between layers. The backward pass computes the rest again.
    const checkpointed = () => checkpointActivations(forward, Object.values);
    x = labelled(layer, () => withWeights(recipe.trainer.recompute ? checkpointed : forward));
  }
  // The backward pass starts from the loss, or from the gradient that the next pipeline stage sends back. To save memory,
  // cross-entropy takes the output projection's gradient at once, and so adds to it during the forward pass.
  if (head) labelled(head, () => withWeights(() => task.loss(head, x, batch)));
  else sendActivations(mesh, chunk, x);
}

/** Once the gradients are reduced, each rank updates the weights that it owns: all under DDP, and a shard otherwise. */
function updateWeights({
  recipe: { optim },
  dataParallel,
  optimizer,
  progress,
  scalers,
  metrics,
  mesh,
}: RankParts): void {
  const lr = input("lr", [1], "f32");
  const owned = dataParallel.ownedParts();
  const learned = owned.filter(({ balanceRate }) => balanceRate === undefined);

  // All ranks find the same norm, that of the whole model's gradient, and so the same factor. The optimizer scales each
  // gradient by that factor as it reads it, and then zeroes it. If the norm is not finite, it skips the update.
  // The WGSL for that is in kernels/optimizer/update.ts.
  const clipState = clipByNorm(globalSquaredNorm(learned, mesh), optim.clip, progress);
  optimizer.update(learned, clipState, lr, optim, dataParallel.mapWholeGradients); // optim/adamw.ts or muon.ts
  updateRouterBiases(owned, clipState, lr); // Only a DeepSeek has any. See optim/balance.ts.
  metrics.add(CLIP_METRIC, clipState.clip);

  if (optim.ema) updateEma(owned, clipState, optim.ema);
  roundMasterWeights(owned);
  if (dataParallel.trained.some(({ treatment }) => treatment.isFp8)) {
    castToFp8(dataParallel.fp8Shards(), dataParallel.weights.scalers.table, (table) => shareFp8Peaks(table, mesh));
  }
  dataParallel.afterUpdate(); // ZeRO-1 and ZeRO-2 all-gather the new weights.

  // In fp8, the largest values of this step set the scales of the next.
  if (scalers.names.length === 0) return;
  shareFp8Peaks(scalers.table, mesh);
  rescale(scalers.table, clipState.clip);
}

/**
 * Replays the programs on one global batch. Without a pipeline the schedule is F0 B0 F1 B1 …, a forward and a backward
 * pass for each micro-batch, which is plain gradient accumulation. A replay returns once its work is queued, so the
 * host runs ahead of the GPU, and waits for it only to hand a tensor to another worker.
 */
export async function trainStep(step: LoadedStep, batch: Batch, lr: number): Promise<void> {
  const microBatches = step.splitBatch(batch);
  for (const { chunk, pass, microBatch } of step.schedule) {
    await step.passes[chunk][pass](microBatches[microBatch]);
  }
  await step.reduce();
  await step.update(lr);
}

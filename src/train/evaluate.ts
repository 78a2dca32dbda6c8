import { type Batch, collate } from "../data/batch.ts";
import type { Dataset } from "../data/dataset.ts";
import { TALLY_STEPS } from "../graph/tallies.ts";
import { ceilDiv, range } from "../kernels/kernel.ts";
import type { Cluster } from "./cluster.ts";
import type { Recipe } from "./recipe-fields.ts";

export interface Evaluation {
  /** The mean over the targets, in nats. */
  loss: number;
  perplexity: number;
  targets: number;
}

export async function batchOf(dataset: Dataset, indices: readonly number[], { data }: Recipe): Promise<Batch> {
  return collate(await Promise.all(indices.map((index) => dataset.sample(index))), data.globalBatch, data.seqLength);
}

/** Over the first `maxBatches` global batches of the dataset, or all of it for 0. Undefined if they have no target. */
export async function evaluate(
  cluster: Cluster,
  recipe: Recipe,
  dataset: Dataset,
  maxBatches = 0,
): Promise<Evaluation | undefined> {
  const { globalBatch } = recipe.data;
  const count = Math.min(ceilDiv(dataset.size, globalBatch), maxBatches || Number.POSITIVE_INFINITY);
  let [sum, targets] = [0, 0];
  for (let first = 0; first < count; first += TALLY_STEPS) {
    const batches = await Promise.all(
      range(Math.min(TALLY_STEPS, count - first)).map((offset) => {
        const indices = range(globalBatch).map((row) => (first + offset) * globalBatch + row);
        return batchOf(
          dataset,
          indices.filter((index) => index < dataset.size),
          recipe,
        );
      }),
    );
    for (const { totals } of await cluster.steps((rank) => rank.evaluate(batches))) sum += totals.loss[0];
    for (const { targetCount } of batches) targets += targetCount;
  }
  return targets > 0 ? { loss: sum / targets, perplexity: Math.exp(sum / targets), targets } : undefined;
}

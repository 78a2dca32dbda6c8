import { countWorkers } from "../../parallel/layout.ts";
import { copyAsWeights } from "../checkpoint/whole-tensors.ts";
import { Cluster } from "../cluster/cluster.ts";
import type { DeviceOptions } from "../cluster/rank.ts";
import type { Recipe } from "../recipe/fields.ts";
import { onOneRank } from "../recipe/recipe.ts";

/**
 * Provides the model from which a run generates while it trains. A sharded model would wait for collectives in every
 * layer of every token, so the weights are copied to one more rank that holds them whole. A run with an EMA of its
 * weights generates from the EMA, through the same kind of copy.
 */
export class Sampler {
  private copy: { cluster: Cluster; step?: number } | undefined;

  constructor(
    private readonly trained: Cluster,
    private readonly recipe: Recipe,
    private readonly device: DeviceOptions,
  ) {}

  /** One rank that holds the model as it is after `step`. The weights are copied again only if the step has changed. */
  async clusterAt(step: number): Promise<Cluster> {
    const { parallel, optim } = this.recipe;
    if (countWorkers(parallel) === 1 && !optim.ema) return this.trained;
    this.copy ??= { cluster: await Cluster.open({ ...this.device, recipe: onOneRank(this.recipe), trains: false }) };
    if (this.copy.step !== step) {
      // Frozen weights never change, so they are copied only the first time.
      const wanted = this.copy.step === undefined ? this.trained.specs : this.trained.trained;
      await copyAsWeights(this.trained, optim.ema ? "ema" : "weights", this.copy.cluster, wanted);
      this.copy.step = step;
    }
    return this.copy.cluster;
  }

  async close(): Promise<void> {
    await this.copy?.cluster.close();
  }
}

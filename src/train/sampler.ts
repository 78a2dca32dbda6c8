import { countWorkers } from "../parallel/layout.ts";
import { Cluster } from "./cluster.ts";
import { type GenerateOptions, generateText } from "./generate.ts";
import type { DeviceOptions } from "./rank.ts";
import { onOneRank } from "./recipe.ts";
import type { Recipe } from "./recipe-fields.ts";
import { copyState } from "./whole-tensors.ts";

/** Generates text during a run. Sharded, each token would cost a wait in every layer, so a copy on one rank does it. */
export class Sampler {
  private copy: { cluster: Cluster; step?: number } | undefined;

  constructor(
    private readonly trained: Cluster,
    private readonly recipe: Recipe,
    private readonly device: DeviceOptions,
  ) {}

  async generate(step: number, prompt: string, options: GenerateOptions): Promise<string> {
    const cluster = countWorkers(this.recipe.parallel) === 1 ? this.trained : await this.copyAt(step);
    return generateText(cluster, this.recipe, prompt, options);
  }

  async close(): Promise<void> {
    await this.copy?.cluster.close();
  }

  private async copyAt(step: number): Promise<Cluster> {
    this.copy ??= { cluster: await Cluster.open({ ...this.device, recipe: onOneRank(this.recipe), trains: false }) };
    if (this.copy.step !== step) {
      await copyState(this.trained, this.copy.cluster, "weights");
      this.copy.step = step;
    }
    return this.copy.cluster;
  }
}

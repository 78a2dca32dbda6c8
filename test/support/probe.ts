import { fileURLToPath } from "node:url";
import { FolderStore } from "../../src/io/folder-store.ts";
import { range } from "../../src/kernels/kernel.ts";
import { Cluster } from "../../src/train/cluster.ts";
import { batchOf } from "../../src/train/evaluate.ts";
import { prepareRun } from "../../src/train/prepare.ts";
import { gather, initialWeights, scatter } from "../../src/train/whole-tensors.ts";

export const fixtures = new FolderStore(fileURLToPath(new URL("../fixtures", import.meta.url)));

/** Opens the workers of a run, with its first batch, to look at what a Trainer does not show. */
export async function withProbe(overrides, use, { store = fixtures, ...device } = {}) {
  const { recipe, source, data } = await prepareRun(store, {}, overrides);
  const cluster = await Cluster.open({ ...device, recipe, trains: true });
  try {
    const { specs } = cluster;
    await scatter(cluster, "weights", source?.weights ?? initialWeights(specs, recipe.trainer.seed));
    const batch = await batchOf(data.train, range(recipe.data.globalBatch), recipe);
    const read = async (kind) => {
      const tensors = await Array.fromAsync(gather(cluster, kind));
      return new Map(specs.map(({ name }, index) => [name, tensors[index]]));
    };
    return await use({ cluster, recipe, data, batch, read });
  } finally {
    await cluster.close();
  }
}

/** Times llama-shakespeare's whole step against jax-js's jitted gradient of the same model, taking turns. */
import { collate } from "../../src/data/batch.ts";
import { randomKey, uniformAt } from "../../src/data/random.ts";
import { range } from "../../src/kernels/kernel.ts";
import { recipes } from "../../src/recipes/recipes.ts";
import { Cluster } from "../../src/train/cluster.ts";
import { resolveRecipe } from "../../src/train/recipe.ts";
import { initialWeights, scatter } from "../../src/train/whole-tensors.ts";
import { type DecoderConfig, jaxDecoder } from "./jax-decoder.ts";

const ROUNDS = 5;

const recipe = resolveRecipe(recipes["llama-shakespeare"].recipe, { "data.path": "random tokens" });
const { globalBatch, seqLength } = recipe.data;
const samples = range(globalBatch).map((row) => {
  const ids = range(seqLength + 1).map((at) => Math.floor(uniformAt(randomKey(0, row), at) * recipe.model.vocab));
  return { ids, labels: ids };
});
const batch = collate(samples, globalBatch, seqLength);

const cluster = await Cluster.open({ recipe, trains: true });
const { specs } = cluster;
const source = initialWeights(specs, 0);
await scatter(cluster, "weights", source);
const weights = new Map(await Promise.all(specs.map(async ({ name }) => [name, await source.read(name)] as const)));
const config = { ...recipe.model, tied: recipe.model.tieEmbeddings } as unknown as DecoderConfig;
const jax = await jaxDecoder(config, weights, { ...batch.fields, sequences: globalBatch, length: seqLength });

const contenders = {
  // A rate of zero does all the optimizer's work, yet leaves both sides with the same weights.
  shardlab: async () =>
    (await cluster.steps((rank) => rank.train([{ batch, lr: 0 }])))[0].totals.loss[0] / batch.targetCount,
  "jax-js": () => jax.step(),
};
const [ours, theirs] = [await contenders.shardlab(), await contenders["jax-js"]()];
if (!(Math.abs(ours - theirs) < 1e-4 * theirs)) throw new Error(`The losses differ: ${ours} and ${theirs}.`);

const times: number[][] = [[], []];
for (let round = 0; round < ROUNDS; round++) {
  for (const [index, step] of Object.values(contenders).entries()) {
    const started = performance.now();
    await step();
    times[index].push(performance.now() - started);
  }
}
const [ourMs, theirMs] = times.map((all) => all.sort((a, b) => a - b)[ROUNDS >> 1]);
console.log(`${cluster.summaries[0].adapter.name}, medians of ${ROUNDS}`);
console.log(`Shardlab, whole step: ${ourMs.toFixed(0)} ms`);
console.log(`jax-js, gradient only: ${theirMs.toFixed(0)} ms, ${(theirMs / ourMs).toFixed(1)} times as long`);
await cluster.close();

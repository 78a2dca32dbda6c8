// The reference is a plain LoRA run on one rank, whose base holds the dequantized weights.
import { expect, test } from "vitest";
import { gather, initialWeights, scatter } from "../../src/train/checkpoint/whole-tensors.ts";
import { Sampler } from "../../src/train/inference/sampler.ts";
import { asTrainedOn } from "../../src/train/lora/adapter.ts";
import { isFactor } from "../../src/train/lora/names.ts";
import { worstGradientError } from "../support/numbers.ts";
import { withProbe } from "../support/probe.ts";
import { reuseWorkers } from "../support/reuse-workers.ts";
import { layout, MODELS, raggedStore } from "../support/sharded.ts";

reuseWorkers();

/** Two or three tensor-parallel ranks cut the feed-forward block's rows inside a block, and its last block is short. */
const MODEL = { ...MODELS.mixtral, "model.layers": 2, "model.ffn": 168, "lora.rank": 3, "lora.targets": "all-linear" };

/** No weight is zero, so that every factor has a gradient. */
function weightsOf({ specs }) {
  return initialWeights(
    specs.map((spec) => (isFactor(spec.name) ? { ...spec, init: { std: 0.1 } } : spec)),
    1,
  );
}

function gradientsOf(overrides, roundedTo) {
  const probe = async ({ cluster, recipe, batch, read }) => {
    const lora = { ...recipe.lora, base: roundedTo };
    await scatter(cluster, "weights", asTrainedOn(weightsOf(cluster), { ...recipe, lora }));
    await cluster.steps((rank) => rank.gradients(batch));
    return read("gradients");
  };
  return withProbe({ ...MODEL, ...overrides }, probe, { store: raggedStore() });
}

test.each([
  ["nf4", "tp=3 pp=2 recompute transport=shared"],
  ["nf4", "dp=2 cp=2 ep=2 shard=full transport=shared"],
  ["int8", "tp=2 sp dp=2 shard=full transport=shared"],
])("a base in %s under %s gives the gradients of its dequantized weights", async (base, words) => {
  const expected = await gradientsOf({}, base);
  expect(worstGradientError(await gradientsOf({ "lora.base": base, ...layout(words) }), expected)).toBeLessThan(1e-5);
});

test("the sampler's copy of a model under FSDP holds the very same quantized weights", async () => {
  const probe = async ({ cluster, recipe }) => {
    const sampler = new Sampler(cluster, recipe, {});
    await scatter(cluster, "weights", weightsOf(cluster));
    const copied = await Array.fromAsync(gather(await sampler.clusterAt(0), "weights", cluster.specs));
    await sampler.close();
    const expected = asTrainedOn(weightsOf(cluster), recipe);
    for (const [index, { name }] of cluster.specs.entries()) {
      expect(copied[index].join(), name).toBe((await expected.read(name)).join());
    }
  };
  const overrides = { ...MODEL, "lora.base": "nf4", ...layout("dp=2 shard=full") };
  await withProbe(overrides, probe, { store: raggedStore() });
});

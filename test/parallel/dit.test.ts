// Neither the layout nor the packing changes a DiT's mathematics. The one-rank run is itself checked against PyTorch.
import { expect, test, vi } from "vitest";
import { firstVisits } from "../../src/data/batch.ts";
import { normals, randomKey } from "../../src/data/random.ts";
import { scatter, sizeOf } from "../../src/train/checkpoint/whole-tensors.ts";
import { relativeError, worstGradientError } from "../support/numbers.ts";
import { withProbe } from "../support/probe.ts";
import { reuseWorkers } from "../support/reuse-workers.ts";
import { layout } from "../support/sharded.ts";

const TOLERANCE = 1e-5;

vi.setConfig({ maxConcurrency: 2 });
reuseWorkers();

/** Stills and clips of 4 to 48 patches, so that samples straddle the cuts of sp and cp. */
const PACKED = {
  "model.type": "dit",
  "model.layers": 2,
  "model.hidden": 16,
  "model.heads": 4,
  "model.kvHeads": 2,
  "model.ffn": 11,
  "model.patch": 2,
  "model.textDim": 6,
  "model.textLength": 4,
  "model.vocab": 16,
  "data.imageSize": 8,
  "data.frames": 3,
  "data.packing": true,
  "data.seqLength": 72,
  "data.globalBatch": 4,
  "data.split": "1,0,199",
};

const MODELS = {
  plain: PACKED,
  llama: { ...PACKED, "model.variant": "llama" },
  ec: { ...PACKED, "model.variant": "llama", "model.experts": 4, "model.capacity": 1.5 },
};

const FLOW = { ...PACKED, "model.objective": "flow-clean", "model.ropeTheta": 10, "model.headDim": 8 };

/** A new DiT's gates are zero, which would hide most of it. */
function scatterRandomWeights(cluster) {
  const sizes = new Map(cluster.specs.map((spec) => [spec.name, sizeOf(spec)]));
  const read = async (name) => normals(randomKey(3, name), sizes.get(name)).map((value) => 0.25 * value);
  return scatter(cluster, "weights", { read });
}

function measure(overrides, batchOf = ({ batch }) => batch) {
  return withProbe(overrides, async (probe) => {
    const { cluster, read } = probe;
    const batch = await batchOf(probe);
    await scatterRandomWeights(cluster);
    const [{ totals }] = await cluster.steps((rank) => rank.gradients(batch));
    return { gradients: await read("gradients"), loss: totals.loss[0], targets: batch.targetCount };
  });
}

/** By default, so many targets that every row of the batch has some. */
function expectSame(title, actual, expected, leastTargets = 3 * 72) {
  const errors = [
    worstGradientError(actual.gradients, expected.gradients),
    relativeError([actual.loss], [expected.loss]),
  ];
  if (process.env.SHARDLAB_DEBUG) console.log(title, errors);
  expect(expected.targets).toBeGreaterThan(leastTargets);
  expect(actual.targets).toBe(expected.targets);
  expect(Math.max(...errors)).toBeLessThan(TOLERANCE);
}

const references = new Map();

test.concurrent.each([
  ...["tp=2 sp", "pp=2", "cp=2", "dp=2 shard=full"].flatMap((kind) =>
    Object.keys(MODELS).map((name) => `${name} ${kind}`),
  ),
  "plain tp=2 recompute",
  "ec tp=2",
  "ec dp=2 ep=2 recompute",
  "plain tp=2 pp=2 cp=2",
  "ec tp=2 sp pp=2 cp=2",
  "flow tp=2 sp pp=2 cp=2 recompute",
])("%s", async (words) => {
  const [name, ...rest] = words.split(" ");
  const rate = name === "plain" ? 0.3 : 0;
  const model = { ...(MODELS[name] ?? FLOW), "model.dropout": rate, "model.attentionDropout": rate };
  if (!references.has(name)) references.set(name, measure(model));
  expectSame(
    words,
    await measure({ ...model, ...layout(`${rest.join(" ")} transport=shared`) }),
    await references.get(name),
  );
});

test.concurrent.each(Object.keys(MODELS))("a pack of %s is its samples run apart", async (name) => {
  const everything = ({ data }) => data.train.batch(firstVisits(data.train.size));
  const sizes = [];
  const run = (overrides) =>
    measure({ ...MODELS[name], "data.globalBatch": 12, "data.split": "1,0,999", ...overrides }, (probe) => {
      sizes.push(probe.data.train.size);
      return everything(probe);
    });
  expectSame(`pack ${name}`, await run({}), await run({ "data.packSamples": 1 }), 72);
  expect(sizes[0]).toBeLessThan(sizes[1] / 2);
});

import { describe, expect, test } from "vitest";
import { collatePacks } from "../../src/data/diffusion/collate.ts";
import { scalings } from "../../src/data/diffusion/edm.ts";
import { objectiveOf } from "../../src/data/diffusion/objectives.ts";
import { patchify, unpatchify } from "../../src/data/diffusion/patches.ts";
import { openSafetensors } from "../../src/io/tensors/safetensors.ts";
import { readJson } from "../../src/io/text/text.ts";
import { scatter } from "../../src/train/checkpoint/whole-tensors.ts";
import { relativeError, worstGradientError } from "../support/numbers.ts";
import { fixtures, withProbe } from "../support/probe.ts";
import { reuseWorkers } from "../support/reuse-workers.ts";

reuseWorkers();

const TOLERANCE = 1e-4;
const LONGEST = 24;

async function readCase(name: string) {
  const { model, samples, loss } = await readJson(fixtures, `${name}/expected.json`);
  const file = await openSafetensors(fixtures, `${name}/expected.safetensors`);
  const noisy = await Promise.all(
    samples.map(async ({ sigma, fps, words, isTextDropped }, index) => {
      const [frames, height, width, channels] = file.shapes.get(`clip.${index}`);
      const shape = { frames, height, width, channels };
      const tokensOf = async (kind) => patchify({ ...shape, values: await file.read(`${kind}.${index}`) }, model.patch);
      const text = isTextDropped ? [] : (words ?? (await file.read(`embedding.${index}`)));
      const pair = objectiveOf(model).trainingPair(await tokensOf("clip"), await tokensOf("noise"), sigma);
      return { shape, sigma, fps, text, ...pair };
    }),
  );
  return { model, loss, file, noisy, weights: await openSafetensors(fixtures, `${name}/model.safetensors`) };
}

describe.each(["dit-plain", "dit-llama", "dit-ec", "dit-embeddings", "dit-flow"])("%s agrees with PyTorch", (name) => {
  // The oracle takes each sample by itself.
  test.each([
    { layout: "a sample a row", packs: [[0], [1], [2], [3], [4]], samples: 1 },
    { layout: "packed", packs: [[3, 0, 4], [], [2, 1]], samples: 4 },
  ])("$layout", async ({ packs, samples }) => {
    const { model, loss, file, noisy, weights } = await readCase(name);
    const room = { sequences: packs.length, length: samples > 1 ? 3 * LONGEST : LONGEST, samples };
    const overrides = {
      ...Object.fromEntries(Object.entries({ ...model, type: "dit" }).map(([key, value]) => [`model.${key}`, value])),
      "data.path": "builtin:mock",
      "data.imageSize": 4,
      "data.globalBatch": room.sequences,
      "data.seqLength": room.length,
      "data.packing": samples > 1,
      "data.packSamples": samples,
    };
    await withProbe(overrides, async ({ cluster, recipe, read }) => {
      expect(cluster.specs.map((spec) => spec.name).sort()).toEqual([...weights.shapes.keys()].sort());
      await scatter(cluster, "weights", weights);
      const members = packs.map((pack) => pack.map((index) => noisy[index]));
      const batch = collatePacks(members, recipe.model, room);
      const [{ totals }] = await cluster.steps((rank) => rank.gradients(batch));
      const expected = new Map(
        await Promise.all(cluster.specs.map(async (s) => [s.name, await file.read(`grad.${s.name}`)])),
      );
      const errors = {
        loss: relativeError([totals.loss[0] / batch.targetCount], [loss]),
        gradients: worstGradientError(await read("gradients"), expected),
        outputs: samples > 1 ? 0 : await worstOutputError(cluster, batch, room, { model, file, noisy }),
      };
      if (process.env.SHARDLAB_DEBUG) console.log(name, errors);
      expect(Math.max(...Object.values(errors))).toBeLessThan(TOLERANCE);
    });
  });
});

/** Of the network's output, and of the denoised clip that follows from it. */
async function worstOutputError(cluster, batch, { sequences, length }, { model, file, noisy }) {
  const [outputs] = await cluster.all((rank) => rank.predict(batch, sequences, length));
  const errors = [];
  for (const [index, { shape, input, sigma }] of noisy.entries()) {
    const start = (index * outputs.length) / sequences;
    const output = outputs.subarray(start, start + input.length);
    const scale = scalings(sigma);
    const byEdm = output.map((value, i) => (scale.skip * input[i]) / scale.in + scale.out * value);
    const denoised = model.objective === "flow-clean" ? output : byEdm;
    for (const [kind, tokens] of Object.entries({ output, denoised })) {
      errors.push(relativeError(unpatchify(tokens, shape, model.patch).values, await file.read(`${kind}.${index}`)));
    }
  }
  return Math.max(...errors);
}

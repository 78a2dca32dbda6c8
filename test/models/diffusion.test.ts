import { describe, expect, test } from "vitest";
import { splitScattered } from "../../src/data/split.ts";
import { MemoryStore, recipes, TrainedModel, Trainer } from "../../src/index.ts";
import { decodeImage } from "../../src/io/image/image.ts";
import { openSafetensors } from "../../src/io/tensors/safetensors.ts";
import { prepareRun, resolveWithData } from "../../src/train/prepare.ts";
import { relativeError } from "../support/numbers.ts";
import { reuseWorkers } from "../support/reuse-workers.ts";
import { train } from "../support/runs.ts";

reuseWorkers();

const base = {
  model: { type: "dit", layers: 2, hidden: 16, heads: 2, ffn: 16, initStd: 0.1 },
  data: { imageSize: 8, globalBatch: 4 },
  optim: { lr: 0.01, ema: 0.3, schedule: "constant" },
  trainer: { steps: 6, checkpointEvery: 1, keep: 6, previewEvery: 3, evalBatches: 0 },
};
const QUICK = { steps: 3 };

const store = new MemoryStore();
const steps = await train({ store, out: "run" }, { base });
const lastFiles = (run, step) =>
  Promise.all(["model", "ema"].map((name) => store.read(`${run}/checkpoints/step-${step}/${name}.safetensors`)));

test("the average follows the weights", async () => {
  const read = async (step, file) =>
    (await openSafetensors(store, `run/checkpoints/step-${step}/${file}.safetensors`)).read("output.weight");
  const [before, after, weights] = [await read(5, "ema"), await read(6, "ema"), await read(6, "model")];
  expect(
    relativeError(
      after,
      before.map((value, i) => 0.3 * value + 0.7 * weights[i]),
    ),
  ).toBeLessThan(1e-6);
  expect(relativeError(after, weights)).toBeGreaterThan(1e-2);
});

test("a resumed run ends on the same bits, average and all", async () => {
  await train({ store, out: "broken", overrides: { "trainer.steps": 2 } }, { base });
  await train({ store, out: "broken" }, { base });
  expect(await lastFiles("broken", 6)).toEqual(await lastFiles("run", 6));
});

test("training writes previews", async () => {
  expect((await store.list("run/previews")).sort()).toEqual(["step-3.png", "step-6.png"]);
  const { width, height } = await decodeImage(await store.read("run/previews/step-6.png"));
  expect([width, height]).toEqual([4 * 66 - 2, 3 * 66 - 2]);
});

test("a run, its export and a sharded trainer draw the same samples, from the average", async () => {
  const prompts = ["red circle", "blue square"];
  const model = await TrainedModel.open(store, "run");
  const clips = await model.sample(prompts, QUICK);
  expect(clips[0]).toMatchObject({ frames: 1, height: 8, width: 8, channels: 3 });
  await model.export("exported");
  expect(await store.read("exported/model.safetensors")).toEqual((await lastFiles("run", 6))[1]);
  expect(await (await TrainedModel.open(store, "exported")).sample(prompts, QUICK)).toEqual(clips);
  const overrides = { "parallel.dp": 2, "parallel.shard": "full" };
  const trainer = await Trainer.open(base, { store, out: "run", overrides });
  expect(await trainer.sample(prompts, QUICK).finally(() => trainer.close())).toEqual(clips);
});

test("eval repeats the last validation, and has no perplexity", async () => {
  const result = await (await TrainedModel.open(store, "run")).evaluate();
  expect(result).toEqual({ loss: steps[5].valLoss, targets: 120 * 4 });
});

test("bad requests name their cause, and unknown words are reported", async () => {
  const model = await TrainedModel.open(store, "run");
  await expect(model.generate("red")).rejects.toThrow("Use sample");
  await expect(model.sample(["red"], { size: "1x6x8" })).rejects.toThrow("model.patch (4) divides");
  await expect(model.sample(["red"], { size: "99x8x8" })).rejects.toThrow("model.maxFrames (32)");
  await expect(model.sample([new Float32Array(32)])).rejects.toThrow("reads words");
  const [clip] = await model.sample(["A RED dodo"], { ...QUICK, size: "2x4x12" });
  expect(clip.values).toHaveLength(2 * 4 * 12 * 3);
  expect(model.warnings).toEqual([expect.stringContaining('never seen "a", "dodo"')]);
});

test("dreambooth learns a new word, draws a prior, and resumes without the model that drew it", async () => {
  const booth = { base: recipes.dreambooth.recipe };
  await (await TrainedModel.open(store, "run")).export("base");
  const overrides = { "model.from": "base", "data.prior": 3, "trainer.steps": 4, "optim.schedule": "constant" };
  await train({ store, out: "booth", overrides }, booth);
  await train({ store, out: "halves", overrides: { ...overrides, "trainer.steps": 2 } }, booth);
  await store.remove("base");
  await train({ store, out: "halves", overrides }, booth);
  expect(await lastFiles("halves", 4)).toEqual(await lastFiles("booth", 4));
  expect(JSON.parse(new TextDecoder().decode(await store.read("booth/prior.json"))).prompts).toEqual(
    Array(3).fill("circle"),
  );
  const [before, after] = await Promise.all(["run", "booth"].map((path) => TrainedModel.open(store, path)));
  expect(after.recipe.model.words).toBe(`${before.recipe.model.words} sks`);
});

describe("a flow model", async () => {
  const flow = { ...base, model: { ...base.model, layers: 1, objective: "flow-clean", ropeTheta: 10 } };
  await train({ store, out: "flow", overrides: { "trainer.steps": 3 } }, { base: flow });
  const model = await TrainedModel.open(store, "flow");
  const prompts = ["sks circle", "blue square"];
  const clips = await model.sample(prompts, QUICK);

  test("is sampled along the flow, also from its export", async () => {
    await model.export("flow-exported");
    const sigmas = [];
    const onStep = ({ sigma }) => sigmas.push(Number(sigma.toFixed(6)));
    expect(await (await TrainedModel.open(store, "flow-exported")).sample(prompts, { ...QUICK, onStep })).toEqual(
      clips,
    );
    expect(sigmas).toEqual([Infinity, 1, 0.25]);
    await expect(model.sample(prompts, { base: true })).rejects.toThrow("no LoRA adapter");
  });

  test("keeps its objective under DreamBooth, and without the adapter draws as it did before", async () => {
    const overrides = { "model.from": "flow", "data.prior": 2, "trainer.steps": 2, "lora.rank": 2, "optim.ema": 0.3 };
    const trainer = await Trainer.open(recipes.dreambooth.recipe, { store, out: "flow-booth", overrides });
    try {
      await trainer.run();
      expect(await trainer.sample(prompts, { ...QUICK, base: true })).toEqual(clips);
    } finally {
      await trainer.close();
    }
    const prior = await openSafetensors(store, "flow-booth/prior.safetensors");
    const [circle] = await model.sample(["circle"], { steps: 18, guidance: 0, seed: trainer.recipe.trainer.seed });
    expect(relativeError(await prior.read("0"), circle.values)).toBeLessThan(1e-5);

    const tuned = await TrainedModel.open(store, "flow-booth");
    expect(await tuned.sample(prompts, { ...QUICK, base: true })).toEqual(clips);
    expect((await tuned.sample(prompts, QUICK))[1]).not.toEqual(clips[1]);
    await tuned.export("flow-peft", { format: "peft" });
    expect(tuned.warnings).toContainEqual(expect.stringContaining("its base's model.words"));
  });

  test("cannot be loaded under another objective, and a flow recipe leaves an EDM model its own", async () => {
    const from = (path, more = {}) => prepareRun(store, flow, { "model.from": path, ...more });
    await expect(from("flow", { "model.objective": "edm" })).rejects.toThrow("the model to load has flow-clean");
    await expect(from("flow", { "model.ropeTheta": 0 })).rejects.toThrow(
      "is the default, but the model to load has 10",
    );
    await expect(from("run", { "model.objective": "flow" })).rejects.toThrow("the model to load has the default");
    expect((await from("run", { "model.objective": "edm" })).recipe.model).not.toHaveProperty("objective");
  });
});

describe("recipes", () => {
  const prepare = (name, overrides = {}) => prepareRun(store, recipes[name].recipe, overrides);

  // Those with a layout of their own are checked in test/recipes.
  const unsplit = Object.keys(recipes).filter((name) => !recipes[name].recipe.parallel);

  test.each(unsplit.filter((name) => recipes[name].recipe.model.type === "dit"))(
    "tp=2 and pp=2 divide %s",
    async (name) => {
      const from = name === "dreambooth" && { "model.from": "run" };
      const { recipe, warnings } = await prepare(name, { ...from, "parallel.tp": 2, "parallel.pp": 2 });
      expect([recipe.data.globalBatch / recipe.data.microBatch, warnings]).toEqual([4, []]);
    },
  );

  test("the data settles the sequence length and the size to draw", async () => {
    const { recipe } = await prepare("mini-dit-video", { "data.imageSize": 24 });
    expect([recipe.data.seqLength, recipe.model.sampleSize, recipe.model.sampleFps]).toEqual([144, "4x24x24", 8]);
  });

  test("a length that the data settled is settled again, also under a text recipe", async () => {
    const { recipe } = await prepare("mini-dit");
    expect((await prepareRun(store, recipe, { "data.imageSize": 32 })).recipe.data.seqLength).toBe(256);
    const { data } = (await prepare("mini-mixtral", { "model.from": "run", "data.imageSize": 24 })).recipe;
    expect([data.path, data.seqLength]).toEqual(["builtin:shapes", 36]);
  });

  test("a fine-tune keeps its first size, whatever its data has settled since", async () => {
    const { recipe } = await prepare("mini-dit-video");
    const origin = { ...recipe, model: { ...recipe.model, sampleSize: "1x8x8" } };
    const { data } = (await resolveWithData(store, recipes["mini-dit"].recipe, {}, { origin, trains: true })).recipe;
    expect([data.frames, data.imageSize]).toEqual([4, 16]);
  });

  test("a sorted collection loses no class to validation", () => {
    const { train, validation } = splitScattered(
      [..."abcdefghij"].flatMap((name) => Array(20).fill(name)),
      "90,10",
    );
    expect([new Set(train).size, train.length, validation.length]).toEqual([10, 180, 20]);
    expect(new Set(validation).size).toBeGreaterThan(5);
  });

  test("a prior that cannot do its job is reported", async () => {
    const warningsWith = async (overrides) =>
      (await prepare("dreambooth", { "model.from": "run", ...overrides })).warnings;
    expect(await warningsWith({ "data.priorPrompt": "dog" })).toEqual([
      expect.stringContaining("no word that the model knows"),
    ]);
    expect(await warningsWith({ "data.path": "builtin:shapes" })).toEqual([
      expect.stringContaining("none will name the subject"),
    ]);
  });

  test("what does not fit is counted", async () => {
    const { warnings } = await prepare("mini-dit-packed", {
      "data.seqLength": 32,
      "model.vocab": 9,
      "model.textLength": 2,
    });
    expect(warnings).toEqual([
      expect.stringMatching(/left out \d+ of 12000 samples.*data.seqLength \(32\)/),
      expect.stringContaining("ignores 3 word(s)"),
      expect.stringContaining("cut to model.textLength (2)"),
    ]);
  });

  test.each([
    ["mini-dit", { "data.seqLength": 8 }, "None is left"],
    ["mini-dit", { "data.imageSize": 17 }, "must divide data.imageSize"],
    ["mini-dit", { "model.hidden": 40 }, "multiple of 16"],
    ["mini-dit", { "data.prior": 4 }, "needs model.from"],
    ["mini-dit", { "data.tokenizer": "bytes" }, "does not apply to model.type=dit"],
    ["mini-ec-dit", { "model.capacity": 1.333 }, "two decimals"],
    ["mini-llama", { "data.imageSize": 16 }, "does not apply to model.type=llama"],
    ["dreambooth", {}, "model.from has no value"],
  ])("%s with %j is refused", (name, overrides, message) => expect(prepare(name, overrides)).rejects.toThrow(message));
});

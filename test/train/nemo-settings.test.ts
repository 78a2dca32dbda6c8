import { expect, test } from "vitest";
import { describeOutcome } from "../../src/cli/outcome.ts";
import { Trainer } from "../../src/index.ts";
import * as reference from "../../src/kernels/attention/reference.ts";
import { RunFolder } from "../../src/train/checkpoint/run-folder.ts";
import { openSource } from "../../src/train/checkpoint/source.ts";
import { initialWeights } from "../../src/train/checkpoint/whole-tensors.ts";
import { adapterSpecs } from "../../src/train/lora/adapter.ts";
import { prepareRun } from "../../src/train/prepare.ts";
import { resolveRecipe } from "../../src/train/recipe/recipe.ts";
import { Stepper } from "../../src/train/stepper.ts";
import { range, sum } from "../../src/util/math.ts";
import { copyOfFixtures, editJson } from "../support/fixture-copy.ts";
import { reuseWorkers } from "../support/reuse-workers.ts";
import { readMetrics, storeWithText, TINY, train } from "../support/runs.ts";

reuseWorkers();

const LLAMA = { "model.type": "llama" };

// With equal scores, and a value that picks out each key, a query's output is its row of the mask over the length.
test("attention's dropout keeps its share of the probabilities, and each query and head has a mask of its own", () => {
  const [length, heads, rate] = [64, 4, 0.25];
  const places = { segments: new Uint32Array(length), positions: Uint32Array.from(range(length)) };
  const sizes = {
    sequences: 1,
    queryLength: length,
    keyLength: length,
    heads,
    kvHeads: 1,
    headDim: 4,
    valueDim: length,
  };
  const { out } = reference.attention(
    { ...sizes, scale: 1, causal: false, dropout: { rate } },
    {
      q: range(length).map(() => Array(4 * heads).fill(0)),
      kv: range(length).map((key) =>
        Array(4 + length)
          .fill(0)
          .with(4 + key, length),
      ),
      queries: places,
      keys: places,
      randomKeys: { ofSequences: Uint32Array.of(1), own: 2 },
    },
  );
  const factors = out.flat();
  expect(factors.filter((factor) => factor === 0).length / factors.length).toBeCloseTo(rate, 1.7);
  expect(sum(factors) / factors.length).toBeCloseTo(1, 1.6);
  const masks = out.flatMap((row) => range(heads).map((head) => String(row.slice(head * length, (head + 1) * length))));
  expect(new Set(masks).size).toBe(length * heads);
});

test("model.attentionDropout draws a new mask at each step, and none in validation", async () => {
  // One row, again and again, at a rate of zero.
  const still = { ...LLAMA, "model.initStd": 0.2, "trainer.steps": 2, "optim.lr": 0 };
  const rows = `${JSON.stringify({ input_ids: range(17) })}\n`;
  const run = async (rate) => {
    const store = storeWithText();
    await store.write("row.jsonl", new TextEncoder().encode(rows.repeat(10)));
    const data = { "data.path": "row.jsonl", "data.seqLength": 16 };
    return train({ store, overrides: { ...still, ...data, "model.attentionDropout": rate } });
  };
  const [plain, dropping] = [await run(0), await run(0.5)];
  expect(plain[1].loss).toBe(plain[0].loss);
  expect(new Set([plain[0].loss, dropping[0].loss, dropping[1].loss]).size).toBe(3);
  expect(dropping[1].valLoss).toBe(plain[1].valLoss);
});

test("lora.init starts A as PyTorch's xavier_normal_ or kaiming_uniform_ would", async () => {
  const start = async (init) => {
    const recipe = resolveRecipe(TINY, { "model.hidden": 512, "lora.rank": 32, "lora.init": init });
    const specs = adapterSpecs(recipe);
    const a = await initialWeights(specs, 1).read(specs[0].name);
    return { lora: recipe.lora, variance: sum([...a].map((x) => x * x)) / a.length };
  };
  const [xavier, kaiming] = [await start("xavier"), await start("kaiming")];
  expect(xavier.variance / (2 / (512 + 32))).toBeCloseTo(1, 1);
  expect(kaiming.variance / (1 / (3 * 512))).toBeCloseTo(1, 1);
  expect(kaiming.lora).not.toHaveProperty("init");
});

test("trainer.evalSplit=train validates on the batches that training starts with", async () => {
  const data = { "data.split": "100,0,0", "data.shuffle": false };
  const trainer = { "trainer.steps": 1, "trainer.evalBatches": 1, "trainer.evalSplit": "train" };
  const [{ loss, valLoss }] = await train({ overrides: { ...LLAMA, ...data, ...trainer, "optim.lr": 0 } });
  expect(valLoss).toBeCloseTo(loss, 5);
});

test("trainer.checkpoints=false keeps the metrics and no weights, unless save is called", async () => {
  const store = storeWithText();
  const overrides = { ...LLAMA, "trainer.checkpoints": false, "trainer.checkpointEvery": 4 };
  const trainer = await Trainer.open(TINY, { store, overrides, out: "run" });
  try {
    expect(trainer.warnings).toEqual([expect.stringContaining("none of the weights")]);
    await trainer.run();
    expect(await readMetrics(store, "run")).toHaveLength(8);
    expect(await store.list("run/checkpoints")).toEqual([]);
    await trainer.save();
    expect(await store.list("run/checkpoints")).toEqual(["step-8"]);
  } finally {
    await trainer.close();
  }
});

test("a run with trainer.checkpoints=false is not started again over its metrics, and says why it has no weights", async () => {
  const store = storeWithText();
  const overrides = { "trainer.checkpoints": false };
  const folder = new RunFolder(store, "run");
  await folder.begin((await prepareRun(store, TINY, overrides)).recipe, 0);
  expect((await prepareRun(store, TINY, {}, folder)).warnings.join()).toContain("starts again");
  folder.addMetrics([{ step: 1, loss: 2 }]);
  await folder.writeMetrics();
  await expect(Trainer.open(TINY, { store, out: "run" })).rejects.toThrow("would erase its metrics");
  expect(await readMetrics(store, "run")).toHaveLength(1);
  await expect(openSource(store, "run")).rejects.toThrow("trainer.checkpoints=false");
});

test("the loss under trainer.evalSplit=train is not called a validation loss, and keepBy=best is warned of", async () => {
  const overrides = { "trainer.evalSplit": "train", "trainer.keepBy": "best" };
  const { recipe, warnings } = await prepareRun(storeWithText(), TINY, overrides);
  expect(warnings.join()).toContain("trainer.keepBy=best goes by the loss on the training split");
  expect(describeOutcome({ out: "run", step: 8, loss: 1, valLoss: 2 }, recipe)).toContain("training-split loss 2.000");
});

test("a config.json's attention_dropout is the default for training that model, and for resuming it", async () => {
  const store = await copyOfFixtures("llama");
  const base = { ...TINY, model: { from: "llama" }, data: { path: "builtin:mock", seqLength: 8, globalBatch: 2 } };
  const rateIn = async (recipe, overrides = {}, folder?) =>
    (await prepareRun(store, recipe, overrides, folder)).recipe.model.attentionDropout;
  expect(await rateIn(base)).toBeUndefined();
  await editJson(store, "llama/config.json", { attention_dropout: 0.1 });
  expect(await rateIn(base)).toBe(0.1);
  expect(await rateIn({ ...base, model: { from: "llama", attentionDropout: 0 } })).toBe(0);
  await train({ store, out: "run", overrides: { "trainer.steps": 1 } }, { base });
  expect(await rateIn(base, {}, new RunFolder(store, "run"))).toBe(0.1);
  expect(await rateIn(base, { "model.from": "run" })).toBeUndefined();
});

test("trainer.prefetch makes each batch once, while the steps before it run, and leaves a failure to its own step", async () => {
  const log = [];
  const rows = {
    size: 100,
    async batch([{ index }]) {
      log.push(`make ${index / 4 + 1}`);
      if (index === 8) throw new Error("unreadable");
      return { targetCount: 1 };
    },
  };
  const cluster = {
    summaries: [],
    async steps(request) {
      await request({ train: ([{ batch }]) => log.push(`start ${batch.step}`) });
      await new Promise((resolve) => setTimeout(resolve));
      log.push("end");
      return [];
    },
  };
  const recipe = resolveRecipe(TINY, { "data.shuffle": false, "trainer.prefetch": true });
  const stepper = new Stepper(recipe, rows, cluster, []);
  for (const step of [1, 2]) await stepper.take(step, 1, 0);
  expect(log).toEqual(["make 1", "start 1", "make 2", "end", "start 2", "make 3", "end"]);
  await expect(stepper.take(3, 1, 0)).rejects.toThrow("unreadable");
});

import { describe, expect, test } from "vitest";
import { TrainedModel, Trainer } from "../../src/index.ts";
import { openSafetensors } from "../../src/io/safetensors.ts";
import { readJson } from "../../src/io/text.ts";
import { generateTokens } from "../../src/train/generate.ts";
import { relativeError, worstGradientError } from "../support/numbers.ts";
import { fixtures, withProbe } from "../support/probe.ts";

const TOLERANCE = 1e-4;

async function fixture(name: string) {
  const expected = await readJson(fixtures, `${name}/expected.json`);
  const tensors = await openSafetensors(fixtures, `${name}/expected.safetensors`);
  const gradients = new Map<string, Float32Array>();
  for (const key of tensors.shapes.keys()) {
    if (key.startsWith("grad.")) gradients.set(key.slice("grad.".length), await tensors.read(key));
  }
  const overrides = { ...expected.recipe, "model.from": name, "data.path": `${name}/rows.jsonl` };
  return { ...expected, overrides, gradients, logits: await tensors.read("logits") };
}

function expectClose(what: string, error: number) {
  if (process.env.SHARDLAB_DEBUG) console.log(what, error.toExponential(1));
  expect(error, what).toBeLessThan(TOLERANCE);
}

async function expectGradients({ cluster, batch, read }, expected) {
  const [{ totals }] = await cluster.steps((rank) => rank.gradients(batch));
  expectClose("loss", relativeError([totals.loss[0] / batch.targetCount], [expected.losses[0]]));
  expectClose("gradients", worstGradientError(await read("gradients"), expected.gradients));
}

describe.each(["llama", "llama-tied", "mixtral", "mixtral-balanced"])("%s agrees with transformers", (name) => {
  test("on the loss, every gradient, the logits and greedy tokens", async () => {
    const expected = await fixture(name);
    await withProbe(expected.overrides, async (probe) => {
      await expectGradients(probe, expected);

      const { cluster, recipe, batch } = probe;
      const feed = async (...request) => (await cluster.all((rank) => rank.feed(...request)))[0];
      const logits = [];
      for (const [position, id] of batch.fields.tokens
        .subarray(0, expected.logits.length / recipe.model.vocab)
        .entries()) {
        logits.push(...(await feed([id], position, recipe.model.context)));
      }
      expectClose("logits", relativeError(logits, expected.logits));

      const { prompt, tokens } = expected.greedy;
      expect(
        await Array.fromAsync(generateTokens(cluster, recipe.model, prompt, { tokens: tokens.length, temperature: 0 })),
      ).toEqual(tokens);
    });
  });

  test("over ten AdamW steps of two micro-batches", async () => {
    const expected = await fixture(name);
    const trainer = await Trainer.open(
      {},
      { store: fixtures, overrides: { ...expected.overrides, "data.microBatch": 2 } },
    );
    const steps = [];
    await trainer.run({ onStep: (metrics) => void steps.push(metrics) }).finally(() => trainer.close());
    expect(steps).toHaveLength(10);
    for (const [ours, theirs] of Object.entries({ loss: "losses", gradNorm: "gradNorms", auxLoss: "auxLosses" })) {
      if (!expected[theirs]) continue;
      expectClose(theirs, Math.max(...steps.map((step, i) => relativeError([step[ours]], [expected[theirs][i]]))));
    }
  });
});

test.each([
  { matmul: "staged-32", attention: "staged", rows: "tree-32", loads: "buffers" },
  { matmul: "registers-4x4", attention: "registers-1", rows: "tree-128", loads: "buffers" },
])("a whole Mixtral is right on the kernels that GPUs use: %o", async (pinned) => {
  const expected = await fixture("mixtral-balanced");
  await withProbe(expected.overrides, (probe) => expectGradients(probe, expected), { pinned });
});

test("unfused attention gives the same gradients", async () => {
  const expected = await fixture("llama");
  await withProbe({ ...expected.overrides, "model.attention": "unfused" }, (probe) => expectGradients(probe, expected));
});

test.each([
  ["llama", "llama"],
  ["mixtral-fused", "mixtral"],
])("evaluating the folder %s gives transformers' loss", async (folder, name) => {
  const { evalLoss } = await fixture(name);
  const model = await TrainedModel.open(fixtures, folder);
  const { loss } = await model.evaluate({
    "data.path": `${name}/rows.jsonl`,
    "data.seqLength": 19,
    "data.globalBatch": 7,
  });
  expectClose("evaluation", relativeError([loss], [evalLoss]));
  expect(model.warnings.filter((warning) => warning.includes("does not use"))).toEqual([]);
});

test("an inspection shows transformers' attention weights and routing", async () => {
  const { tokens, layers } = await readJson(fixtures, "mixtral/inspection.json");
  await withProbe((await fixture("mixtral")).overrides, async ({ cluster }) => {
    const [found] = await cluster.all((rank) => rank.inspect(tokens, 9));
    expect(found.map(({ experts }) => experts)).toEqual(layers.map(({ experts }) => experts));
    const weightsIn = (all) => all.flatMap(({ attention }) => attention.flatMap((head) => [...head]));
    expectClose("attention", relativeError(weightsIn(found), weightsIn(layers)));
  });
});

import { expect, test } from "vitest";
import { TrainedModel } from "../../src/index.ts";
import { readJson } from "../../src/io/text/text.ts";
import { generateTokens } from "../../src/train/inference/generate.ts";
import { expectClose, expectCurves, expectGradients, expectLogits, fixture } from "../oracle/expected.ts";
import { relativeError } from "../support/numbers.ts";
import { fixtures, withProbe } from "../support/probe.ts";

const VARIANTS = [
  "llama3",
  "qwen2",
  "mistral",
  "qwen3",
  "qwen3-moe",
  "gemma3",
  "gpt2",
  "deepseek-v3",
  "deepseek-v3-plain",
];
const MODELS = ["llama", "llama-tied", "mixtral", "mixtral-balanced"];

async function expectTransformers(name, options = {}) {
  const expected = await fixture(name);
  const use = async (probe) => {
    await expectGradients(probe, expected);
    await expectLogits(probe, expected);
    const { prompt, tokens } = expected.greedy;
    const greedy = { tokens: tokens.length, temperature: 0 };
    const ours = generateTokens(probe.cluster, probe.recipe.model, { tokens: prompt }, greedy);
    expect(await Array.fromAsync(ours)).toEqual(tokens);
  };
  await withProbe(expected.overrides, use, options);
}

test.each([...MODELS, ...VARIANTS])("%s gives transformers' loss, gradients, logits and greedy tokens", (name) =>
  expectTransformers(name),
);

test.each([
  ["mixtral-balanced", "gpu"],
  ["mistral", "apple"],
])("so does %s on the default kernels of the class %s", (name, defaults) =>
  expectTransformers(name, { pinned: { defaults } }),
);

test.each(MODELS)("%s follows transformers over ten AdamW steps of two micro-batches", async (name) => {
  await expectCurves(await fixture(name), { "data.microBatch": 2 });
});

test.each([
  ["qwen2", { "parallel.tp": 2, "parallel.sp": true }],
  ["mistral", { "parallel.cp": 2 }],
])("%s gives transformers' gradients under %o", async (name, layout) => {
  const expected = await fixture(name);
  const overrides = { ...expected.overrides, ...layout, "data.seqLength": 20 };
  await withProbe(overrides, (probe) => expectGradients(probe, expected));
});

test.each(["llama", "mistral"])("unfused attention gives %s the same gradients", async (name) => {
  const expected = await fixture(name);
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

test("an inspection shows no attention beyond a sliding window", async () => {
  await withProbe((await fixture("mistral")).overrides, async ({ cluster, recipe: { model } }) => {
    const tokens = Array.from({ length: model.slidingWindow + 2 }, (_, index) => index + 1);
    const [[{ attention }]] = await cluster.all((rank) => rank.inspect(tokens, tokens.length));
    const lastRow = [...attention[0].subarray(-tokens.length)];
    expect(lastRow.map((weight) => weight > 0)).toEqual(tokens.map((_, key) => key >= 2));
    expect(lastRow.reduce((sum, weight) => sum + weight)).toBeCloseTo(1, 5);
  });
});

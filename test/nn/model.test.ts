// Models and losses of a user's own, through the public API alone.
import { readFileSync } from "node:fs";
import { describe, expect, test } from "vitest";
import { decoderLayer, defineFamily, field, gatedMlp } from "../../src/extend.ts";
import { MemoryStore, plan, TrainedModel, Trainer } from "../../src/index.ts";
import * as nn from "../../src/nn.ts";
import { range } from "../../src/util/math.ts";
import { relativeError } from "../support/numbers.ts";
import { fixtures } from "../support/probe.ts";
import { train as trainOnText } from "../support/runs.ts";
import { layout } from "../support/sharded.ts";

const samples = (count, first = 0) => ({
  points: Float32Array.from(range(15 * count), (at) => Math.sin(1.7 * (15 * first + at) ** 2)),
  kinds: Uint8Array.from(range(3 * count), (at) => (3 * first + at) % 7),
  label: range(count).map((at) => (first + at) % 3),
});
let data = () => ({ train: samples(24), validation: samples(13, 24) });

// A set of three points, each of some kind, has one of three labels. The model has every kind of layer.
nn.defineModel({
  name: "sets",
  fields: { width: nn.field.whole(8), rate: nn.field.real(0.2) },
  inputs: { points: nn.floats([3, 5]), kinds: nn.integers(7, [3]), label: nn.integers(3) },
  blocks: ({ width, rate }) => [
    (scope) => {
      const [project, embed] = [nn.linear(scope.at("points"), 5, width), nn.embedding(scope.at("kinds"), 7, width)];
      const places = nn.parameter(scope.at("places"), [1, 3, width], { std: 0.3 });
      return ({ points, kinds }) => ({ hidden: nn.add(nn.add(project(points), embed(kinds)), places) });
    },
    ...range(2).map((index) => (root) => {
      const scope = root.at("layers").at(index);
      const norm = (index ? nn.layerNorm : nn.rmsNorm)(scope.at("norm"), width);
      const [up, down] = [nn.linear(scope.at("up"), width, 12), nn.linear(scope.at("down"), 12, width)];
      const [dropUnits, drop] = [nn.dropout(scope.at("units"), rate), nn.dropout(scope, rate)];
      return ({ hidden }) => {
        const x = norm(hidden);
        const mixed = nn.add(hidden, drop(nn.attention(x, x, x, { headDim: 4 })));
        return { hidden: nn.add(mixed, drop(down(dropUnits(nn.gelu(up(mixed)))))) };
      };
    }),
    (scope) => {
      const head = nn.linear(scope.at("head"), width, 3, { bias: false });
      return ({ hidden }) => ({ logits: head(nn.mean(hidden, 1)) });
    },
  ],
  loss: ({ logits, label }) => nn.crossEntropy(logits, label),
  data: (request) => data(request),
  splits: { up: "output", units: "output", down: "input" },
});

const SETS = {
  model: { type: "sets" },
  data: { globalBatch: 8 },
  optim: { lr: 0.01, eps: 1e-4 },
  trainer: { steps: 4 },
};

async function withTrainer(recipe, options, use) {
  const trainer = await Trainer.open(recipe, options);
  return await use(trainer).finally(() => trainer.close());
}

/** Each step's loss and gradient norm, and the last validation loss. */
function figuresOf(overrides = {}, options = {}, recipe = SETS, steps = undefined) {
  return withTrainer(recipe, { overrides, ...options }, async (trainer) => {
    const lines = [];
    await trainer.run({ steps, onStep: (line) => void lines.push(line) });
    return lines.flatMap(({ loss, gradNorm, valLoss }) => [loss, gradNorm, valLoss ?? []].flat());
  });
}

const alone = await figuresOf();

describe("a model of one's own", () => {
  test.each([
    "microBatch=2 recompute",
    "tp=2 pp=2 transport=shared",
    "dp=2 shard=full",
    "pp=2 schedule=zero-bubble dp=2 shard=optimizer",
  ])("trains under %s as it does alone, dropout included", async (words) =>
    expect(relativeError(await figuresOf(layout(words)), alone)).toBeLessThan(1e-5),
  );

  test("trains in bf16, and resumes to the bit", async () => {
    const [overrides, options] = [{ "trainer.precision": "bf16" }, { store: new MemoryStore(), out: "run" }];
    const whole = await figuresOf(overrides);
    expect(whole).not.toEqual(alone);
    expect(relativeError(whole, alone)).toBeLessThan(0.03);
    expect([...(await figuresOf(overrides, options, SETS, 2)), ...(await figuresOf(overrides, options))]).toEqual(
      whole,
    );
  });

  test("validates on every sample once, with no dropout, and predicts the same from its checkpoint and its export", async () => {
    const store = new MemoryStore();
    const { label, ...inputs } = samples(13, 24);
    const [evaluation, { logits }] = await withTrainer(SETS, { store, out: "run" }, async (trainer) => {
      await trainer.run();
      await expect(trainer.predict(inputs, ["logit"])).rejects.toThrow('no output "logit". Did you mean "logits"?');
      await expect(trainer.predict({ kinds: inputs.kinds })).rejects.toThrow('lacks the input "points"');
      expect((await trainer.predict(inputs, ["hidden"])).hidden.shape).toEqual([13, 3, 8]);
      return [await trainer.evaluate(), await trainer.predict(inputs)];
    });
    const losses = label.map((truth, row) => {
      const scores = [...logits.values.subarray(3 * row, 3 * row + 3)];
      return Math.log(scores.reduce((total, score) => total + Math.exp(score), 0)) - scores[truth];
    });
    expect(evaluation).toEqual({ targets: 13, loss: expect.closeTo(losses.reduce((a, b) => a + b) / 13, 5) });

    await TrainedModel.export(store, "run", "exported");
    for (const path of ["run", "exported"])
      expect(await (await TrainedModel.open(store, path)).predict(inputs)).toEqual({ logits });
  });

  test("is planned with no data and no device", async () => {
    const [actual, planned] = [
      await withTrainer(SETS, {}, async (trainer) => trainer),
      await plan(SETS, { overrides: layout("pp=2") }),
    ];
    expect(planned.parameters).toBe(actual.parameters);
    expect(actual.parameters).toBe(48 + 56 + 24 + 2 * (108 + 104) + 8 + 16 + 24);
  });

  test("takes its samples from a function as from arrays", async () => {
    data = () => ({ train: { size: 24, sample: async (index) => samples(1, index) }, validation: samples(13, 24) });
    expect(await figuresOf()).toEqual(alone);
  });

  test.each([
    [{ label: [0, 3] }, 'has "label" with 3 at index 1, but each value must be a whole number from 0 to 2'],
    [{ label: [0, 1, 2] }, 'has 2 sample(s) of "points", but 3 of "label"'],
    [{ label: ["0", "1"] }, "a value of the type string"],
    [{ label: undefined }, 'lacks the input "label"'],
    [{ labels: [0, 1] }, 'Did you mean "label"?'],
    [{ points: new Float32Array(30).fill(Number.NaN) }, "NaN at index 0"],
    [{ points: new Float32Array(31) }, "31 value(s), but each sample needs 15, for [3, 5]"],
    [
      {
        kinds: [
          [1, 2],
          [1, 2, 3, 4],
        ],
      },
      "lists of 2 values, but a sample is [3]",
    ],
  ])("refuses bad samples (%#)", async (change, message) => {
    data = () => ({ train: { ...samples(2), ...change } });
    await expect(Trainer.open(SETS)).rejects.toThrow(message);
  });

  test("refuses the data fields that it would ignore", async () => {
    data = () => ({ train: samples(8), validation: samples(8) });
    for (const [field, value] of Object.entries({ "data.split": "90,10", "data.seqLength": 8, "data.packing": true })) {
      await expect(Trainer.open(SETS, { overrides: { [field]: value } })).rejects.toThrow(field);
    }
  });

  test.each([
    [
      ({ x }) => ({ y: nn.mul(x, nn.tensor([1, 2])) }),
      /^mul cannot broadcast \[8, 3\] with \[2\]\. .*\n {2}at .*model\.test\.ts, line \d+$/,
    ],
    [({ y }) => ({ y }), /"y" is neither an input nor a result of the block before/],
    [({ x }) => x, /layer 0 to return its tensors by name/],
    [({ x }) => ({ y: x }), /the loss to be one number, such as mean\(...\) gives, but was given \[8, 3\]/],
  ])("says what is wrong with a block (%#)", async (forward, message) => {
    const name = `faulty-${crypto.randomUUID()}`;
    nn.defineModel({
      name,
      inputs: { x: nn.floats([3]) },
      blocks: [() => forward],
      loss: ({ y }) => y,
      data: () => ({}),
    });
    await expect(plan({ model: { type: name } })).rejects.toThrow(message);
  });
});

describe("a mistake that would train on the wrong numbers", () => {
  const pair = (between) => (scope) => {
    const [up, down] = [nn.linear(scope.at("up"), 3, 8), nn.linear(scope.at("down"), 8, 3)];
    const gain = nn.parameter(scope.at("gain.value"), [1], { constant: 2 });
    return ({ x }) => ({ y: between(up(x), down, gain) });
  };
  const open = (block, splits = { up: "output", down: "input" }) => {
    const [name, x] = [`mistaken-${crypto.randomUUID()}`, range(24).map(Math.sin)];
    const common = { inputs: { x: nn.floats([3]) }, data: () => ({ train: { x }, validation: { x } }), splits };
    nn.defineModel({ ...common, name, blocks: [block], loss: ({ y }) => nn.mean(nn.pow(y, 2)) });
    return (words) => figuresOf({ ...layout(words), "model.type": name, "trainer.steps": 1 });
  };
  const TP = "tp=2 transport=shared";
  let kept = null;

  test.each([
    [
      "kept in a variable",
      "",
      pair((h, down) => {
        kept ??= nn.relu(h);
        return down(nn.add(h, kept));
      }),
    ],
    [
      "to have the width 5",
      "",
      (scope) =>
        (
          (layer) =>
          ({ x }) => ({ y: layer(nn.slice(nn.concat([x, x, x], 1), 1, 1)) })
        )(nn.linear(scope.at("a"), 5, 2)),
    ],
    [
      "would hide the input",
      "",
      () =>
        ({ x }) => ({ x: nn.relu(x) }),
    ],
    ["declared as [3, 3] and as [2, 3]", "", (scope) => [3, 2].map((to) => nn.linear(scope.at("a"), 3, to))[0]],
    ["needs no options", "", pair((h) => nn.mseLoss(h, h, { reduction: "sum" }))],
    [
      "as its input's first dimension",
      "",
      (scope) =>
        ({ x }) => ({ y: nn.dropout(scope, 0.5)(nn.reshape(x, [3, -1, 1])) }),
    ],
    ["depends on no weight", "", pair((h) => nn.detach(h))],
    [
      "declares weights",
      "",
      (scope) =>
        ({ x }) => ({ y: nn.linear(scope.at("a"), 3, 3)(x) }),
    ],
    ["computes, so it belongs", "", () => nn.relu(nn.tensor([1]))],
    ["The loss needs whole rows", TP, pair((h) => nn.transpose(nn.reshape(h, [-1, 2])))],
    ["softmax needs whole rows", TP, pair((h, down) => down(nn.softmax(h)))],
    ['list it in the splits as "partial"', TP, pair((h, down, gain) => down(nn.mul(h, gain)))],
  ])("is refused: %s", (message, words, block) => expect(open(block)(words)).rejects.toThrow(message));

  test('and a parameter that is listed as "partial" gets its whole gradient', async () => {
    const train = open(
      pair((h, down, gain) => down(nn.mul(h, nn.exp(gain)))),
      { up: "output", gain: "partial", down: "input" },
    );
    expect(relativeError(await train(TP), await train(""))).toBeLessThan(1e-5);
  });
});

describe("a language model", () => {
  const rows = range(8).map((row) => range(12).map((at) => (7 * row + at * at) % 50));
  const jsonl = rows.map((input_ids) => JSON.stringify({ input_ids })).join("\n");
  const LLAMA = {
    model: { layers: 2, hidden: 16, ffn: 20, vocab: 50, initStd: 0.3 },
    data: { globalBatch: 4, split: "100", tokenizer: "none" },
    optim: { lr: 0.01, eps: 1e-4 },
    trainer: { steps: 3 },
  };
  const common = { tokens: [12], data: () => ({ train: { tokens: rows } }) };
  nn.defineLoss({ ...common, name: "by-log-probs", loss: ({ logProbs }) => nn.neg(nn.mean(nn.slice(logProbs, 1, 1))) });
  nn.defineLoss({
    ...common,
    name: "by-logits",
    loss: ({ logits, tokens }) => nn.crossEntropy(nn.slice(logits, 1, 0, -1), nn.slice(tokens, 1, 1)),
  });

  test.each([
    ["by-log-probs", {}, "tp=2 sp pp=2 transport=shared"],
    ["by-log-probs", { "lora.rank": 2, "lora.targets": "q_proj,lm_head" }, "dp=2 shard=full"],
    ["by-logits", { "model.tieEmbeddings": true }, "dp=2 shard=full"],
  ])("trains on the cross-entropy written %s as on its own, with %j under %s", async (loss, fields, words) => {
    const store = new MemoryStore({ "rows.jsonl": jsonl });
    const builtIn = await figuresOf({ ...fields, "data.path": "rows.jsonl", "data.seqLength": 12 }, { store }, LLAMA);
    expect(
      relativeError(await figuresOf({ ...fields, ...layout(words), "model.loss": loss }, {}, LLAMA), builtIn),
    ).toBeLessThan(1e-5);
  });

  test.each([
    [{ "model.loss": "by-logit" }, 'The loss "by-logit" is not defined. Did you mean "by-logits"?'],
    [{ "model.loss": "by-logits", "parallel.tp": 2 }, "no rank has a token's whole logits"],
    [{ "model.loss": "by-logits", "parallel.cp": 2 }, "a loss of your own sees whole sequences"],
    [{ "model.loss": "by-logits", "data.seqLength": 16 }, "has 12 tokens"],
  ])("refuses %j", (overrides, message) => expect(figuresOf(overrides, {}, LLAMA)).rejects.toThrow(message));

  test("gives transformers' hidden states, and the log-probabilities of its own logits", async () => {
    const expected = JSON.parse(readFileSync(new URL("../fixtures/dpo/expected.json", import.meta.url), "utf8"));
    const [model, { tokens }] = [await TrainedModel.open(fixtures, "dpo"), expected];
    const outputs = await model.predict({ tokens: [tokens, tokens.slice(0, 3)] }, [
      "logits",
      "logProbs",
      "hiddenStates",
    ]);
    const { logits, logProbs, hiddenStates } = outputs;
    const vocab = logits.shape[2];
    expect([logits.shape, logProbs.shape, hiddenStates.shape]).toEqual([
      [2, 5, model.recipe.model.vocab],
      [2, 5],
      [2, 3, 5, 16],
    ]);
    expect(relativeError(hiddenStates.values.subarray(0, 2 * 5 * 16), expected.hiddenStates)).toBeLessThan(1e-5);
    const ofTokens = tokens.map((token, at) => {
      const scores = logits.values.subarray((at - 1) * vocab, at * vocab);
      return at && scores[token] - Math.log(scores.reduce((total, score) => total + Math.exp(score), 0));
    });
    expect(relativeError(logProbs.values, [...ofTokens, ...ofTokens.slice(0, 3), 0, 0])).toBeLessThan(1e-5);
    await expect(model.predict({ tokens: [vocab] })).rejects.toThrow(`whole number from 0 to ${vocab - 1}`);
  });

  test("leaves a plugin's own field alone where the decoder has one of the same name", async () => {
    const layer = (root, config, index) =>
      decoderLayer(root, config, index, (scope) => gatedMlp(scope.at("mlp"), config));
    defineFamily({ name: "with-fields", fields: { dropout: field.real(0.5), loss: field.oneOf("mine") }, layer });
    defineFamily({ name: "without-fields", layer });
    const lossesOf = async (type) =>
      (await trainOnText({ overrides: { "model.type": type, "trainer.steps": 2 } })).map(({ loss }) => loss);
    expect(await lossesOf("with-fields")).toEqual(await lossesOf("without-fields"));
  });
});

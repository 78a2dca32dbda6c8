/** Compares a run with what the scripts in language-models/ recorded. */
import { expect } from "vitest";
import { Trainer } from "../../src/index.ts";
import { openSafetensors } from "../../src/io/tensors/safetensors.ts";
import { readJson } from "../../src/io/text/text.ts";
import { gpt2Format } from "../../src/models/gpt2/hugging-face.ts";
import { relativeError, worstGradientError } from "../support/numbers.ts";
import { fixtures } from "../support/probe.ts";

const TOLERANCE = 1e-4;

export async function fixture(name: string, rowsOf = name) {
  const expected = await readJson(fixtures, `${name}/expected.json`);
  const tensors = await openSafetensors(fixtures, `${name}/expected.safetensors`);
  const gradients = new Map<string, Float32Array>();
  for (const key of tensors.shapes.keys()) {
    if (key.startsWith("grad.")) gradients.set(key.slice("grad.".length), await tensors.read(key));
  }
  const overrides = { ...expected.recipe, "model.from": name, "data.path": `${rowsOf}/rows.jsonl` };
  return { ...expected, overrides, gradients, logits: await tensors.read("logits") };
}

export function expectClose(what: string, error: number) {
  if (process.env.SHARDLAB_DEBUG) console.log(what, error.toExponential(1));
  expect(error, what).toBeLessThan(TOLERANCE);
}

/** The fixtures' gradients are laid out as their weights are, and a router's bias has none. */
export async function expectGradients({ cluster, recipe: { model }, batch, read }, expected) {
  const [{ totals }] = await cluster.steps((rank) => rank.gradients(batch));
  expectClose("loss", relativeError([totals.loss[0] / batch.targetCount], [expected.losses[0]]));
  const ours = await read("gradients");
  const specs = cluster.trained.filter(({ balanceRate }) => balanceRate === undefined);
  const own = { shapes: new Map(specs.map(({ name, shape }) => [name, shape])), read: async (name) => ours.get(name) };
  const stored = model.type === "gpt2" ? gpt2Format.writeWeights(own, model) : own;
  const gradients = await Promise.all(specs.map(async ({ name }) => [name, await stored.read(name)]));
  expectClose("gradients", worstGradientError(new Map(gradients), expected.gradients));
}

/** Token by token, through the KV cache. */
export async function expectLogits({ cluster, recipe: { model }, batch }, expected) {
  const logits = [];
  for (const [position, id] of batch.fields.tokens.subarray(0, expected.logits.length / model.vocab).entries()) {
    const [row] = await cluster.all((rank) => rank.feed([id], position, model.context));
    logits.push(...row);
  }
  expectClose("logits", relativeError(logits, expected.logits));
}

export async function expectCurves(expected, overrides) {
  const trainer = await Trainer.open({}, { store: fixtures, overrides: { ...expected.overrides, ...overrides } });
  const steps = [];
  await trainer.run({ onStep: (metrics) => void steps.push(metrics) }).finally(() => trainer.close());
  expect(steps).toHaveLength(10);
  for (const [ours, theirs] of Object.entries({ loss: "losses", gradNorm: "gradNorms", auxLoss: "auxLosses" })) {
    if (!expected[theirs]) continue;
    expectClose(theirs, Math.max(...steps.map((step, i) => relativeError([step[ours]], [expected[theirs][i]]))));
  }
}

// The newer decoders against transformers under each kind of sharding. transformers.test.ts has them on one rank.
import { expect, test, vi } from "vitest";
import { expectGradients, fixture } from "../oracle/expected.ts";
import { withProbe } from "../support/probe.ts";
import { reuseWorkers } from "../support/reuse-workers.ts";
import { layout } from "../support/sharded.ts";

vi.setConfig({ maxConcurrency: 2 });
reuseWorkers();

const DENSE = ["tp=2 sp pp=2", "cp=2 dp=2 shard=full recompute"];
const SPARSE = [...DENSE, "tp=2 dp=2 ep=2"];

test.concurrent.each([
  ...["qwen3", "gemma3", "gpt2"].flatMap((name) => DENSE.map((words) => [name, words])),
  ...["qwen3-moe", "deepseek-v3"].flatMap((name) => SPARSE.map((words) => [name, words])),
  ["deepseek-v3-plain", "tp=2 cp=2 context=ulysses"],
])("%s gives transformers' loss and gradients under %s", async (name, words) => {
  const expected = await fixture(name);
  const overrides = { ...expected.overrides, ...layout(`${words} transport=shared`) };
  await withProbe(overrides, (probe) => expectGradients(probe, expected));
});

test("DeepSeek's bias moves against each expert's load, and is the same under every layout", async () => {
  const { overrides } = await fixture("deepseek-v3");
  const NAME = "model.layers.1.mlp.gate.e_score_correction_bias";
  const biasesOf = (words, more = {}) =>
    withProbe({ ...overrides, ...layout(`${words} transport=shared`), ...more }, async ({ cluster, batch, read }) => {
      const before = (await read("weights")).get(NAME);
      const [{ totals }] = await cluster.steps((rank) => rank.train([{ batch, lr: 0.01 }]));
      const afterOne = (await read("weights")).get(NAME);
      await cluster.steps((rank) => rank.evaluate([batch]));
      await cluster.steps((rank) => rank.train(Array(3).fill({ batch, lr: 0.01 })));
      return { before, loads: totals["loads 1"], afterOne, afterFour: (await read("weights")).get(NAME) };
    });
  const expectOneStep = ({ before, loads, afterOne }) => {
    const mean = loads.reduce((a, b) => a + b) / loads.length;
    expect([...afterOne]).toEqual(
      loads.map((load, expert) => expect.closeTo(before[expert] + 0.001 * Math.sign(mean - load), 6)),
    );
  };
  const alone = await biasesOf("");
  expectOneStep(alone);
  expectOneStep(await biasesOf("", { "trainer.precision": "bf16", "optim.name": "muon" }));
  for (const words of [...SPARSE, "dp=2 shard=optimizer overlap microBatch=1"])
    expect(await biasesOf(words), words).toEqual(alone);
});

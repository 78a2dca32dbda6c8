// Sharding is real: what each rank holds, sends and waits for, against formulas that know nothing of the code.
import { describe, expect, test } from "vitest";
import { withProbe } from "../support/probe.ts";
import { reuseWorkers } from "../support/reuse-workers.ts";
import { storeWithText } from "../support/runs.ts";
import { layout } from "../support/sharded.ts";

reuseWorkers();

const [L, h, kv, f, V, E, k, s, b, B] = [4, 64, 32, 128, 256, 4, 2, 32, 2, 8];
const BASE = {
  "model.layers": L,
  "model.hidden": h,
  "model.kvHeads": 2,
  "model.ffn": f,
  "data.path": "text.txt",
  "data.seqLength": s,
  "data.globalBatch": B,
  "data.microBatch": b,
};
const MIXTRAL = { "model.type": "mixtral", "model.experts": E, "model.topK": k };

const ATTENTION = 2 * h * h + 2 * h * kv;
const MLP = 3 * h * f;
const NORMS = (2 * L + 1) * h;
const PARAMETERS = L * (ATTENTION + MLP) + 2 * V * h + NORMS;
/** The bytes of one micro-batch's activations, and of the sums behind the gradient's norm. */
const A = 4 * b * s * h;
const NORM_BYTES = 256;
const m = B / b;

const known = new Map();

/** One step after the first, rank by rank. */
function measure(words: string, extra = {}) {
  const probe = async ({ cluster, batch }) => {
    const step = () => cluster.all((rank) => rank.train([{ batch, lr: 0 }]));
    await step();
    const before = await cluster.all((rank) => rank.counts());
    const reports = await step();
    const after = await cluster.all((rank) => rank.counts());
    return cluster.summaries.map(({ memory }, rank) => {
      expect(after[rank]).toMatchObject({ buffers: before[rank].buffers, bytes: memory.total });
      return { ...memory, ...reports[rank][0], waits: after[rank].waits - before[rank].waits };
    });
  };
  const key = JSON.stringify([words, extra]);
  if (!known.has(key))
    known.set(key, withProbe({ ...BASE, ...layout(words), ...extra }, probe, { store: storeWithText() }));
  return known.get(key);
}

function expectNear(what: string, actual: number, theory: number, tolerance = 0.01) {
  if (process.env.SHARDLAB_DEBUG) console.log(what, { actual, theory });
  expect(Math.abs(actual / theory - 1), what).toBeLessThanOrEqual(tolerance);
}

describe("weights, gradients and moments take", () => {
  test.each([
    ["", 16 * PARAMETERS],
    ["tp=2", 16 * ((PARAMETERS - NORMS) / 2 + NORMS)],
    ["pp=2", 8 * PARAMETERS],
    ["dp=2", 16 * PARAMETERS],
    ["dp=2 shard=optimizer", (8 + 8 / 2) * PARAMETERS],
    ["dp=2 shard=full", (16 / 2) * PARAMETERS],
  ])("under `%s`", async (words, bytes) => {
    for (const { state } of await measure(words)) expectNear(`state ${words}`, state, bytes);
  });

  test("under ep", async () => {
    const [{ state }] = await measure("dp=2 ep=2", MIXTRAL);
    expectNear("state ep=2", state, 16 * (PARAMETERS + L * ((E / 2 - 1) * MLP + E * h)));
  });
});

describe("saved activations", () => {
  const saved = async (words) => (await measure(words)).map((rank) => rank.saved);

  test("are those of pp − stage micro-batches under 1F1B, and of all under GPipe", async () => {
    const [oneByOne, gpipe] = [await saved("pp=2"), await saved("pp=2 schedule=gpipe")];
    expect(gpipe.map((bytes, stage) => (m * oneByOne[stage]) / bytes)).toEqual([2, 1]);
  });

  test("halve under tp with sp, and under cp", async () => {
    const [whole] = await saved("");
    for (const words of ["tp=2 sp", "cp=2"]) expectNear(`saved ${words}`, (await saved(words))[0], whole / 2, 0.03);
  });

  test("are one input a layer with recomputation, and include no gathered weights with shard=full", async () => {
    const [plain, deeper] = [await saved("recompute"), await saved(`recompute layers=${L + 2}`)];
    expect(deeper[0] - plain[0]).toBe(2 * A);
    // The output stage takes its gradient in the forward pass, so that one bucket's is saved.
    expect((await saved("dp=2 shard=full"))[0]).toBe((await saved(""))[0] + 4 * V * h);
  });
});

describe("each rank sends", () => {
  const logitStats = 16 * b * s;
  const [keys, places] = [(4 * b * s * 2 * kv) / 2, (8 * b * s) / 2];
  test.each([
    // Four all-reduces a layer, and one at either end. Between two ranks each costs its own size.
    ["tp=2", m * ((4 * L + 2) * A + logitStats)],
    // The same, and each gathered input again, and the norms' gradients.
    ["tp=2 sp", m * ((4 * L + 2) * A + (2 * L * A) / 2 + logitStats) + 4 * NORMS],
    ["pp=2", m * A],
    ["pp=2 virtualStages=2", 3 * m * A],
    ["dp=2", 4 * PARAMETERS],
    // A sharded bucket is padded to an even number of rows, which here adds one row to the last norm.
    ["dp=2 shard=optimizer", 4 * (PARAMETERS + h)],
    // Two gathers and a reduce-scatter a micro-batch, but neither end's matrix is needed a second time.
    ["dp=2 shard=full", (m / 2) * (3 * 2 * (PARAMETERS + h) - 2 * 2 * V * h)],
    // Keys and their places make one hop each way, and their gradients two.
    ["cp=2", m * L * (4 * keys + 2 * places) + 4 * PARAMETERS],
  ])("under `%s`", async (words, bytes) => {
    for (const { bytesSent } of await measure(words)) expectNear(`sent ${words}`, bytesSent, bytes + NORM_BYTES, 0);
  });

  test("under ep, the rows that were routed to the other rank and those that came from it, twice", async () => {
    const ranks = await measure("dp=2 ep=2", MIXTRAL);
    const loads = (rank) => Object.entries(ranks[rank].totals).filter(([name]) => name.startsWith("loads"));
    const routedAway = (rank) => loads(rank).flatMap(([, load]) => load.slice(2 - 2 * rank, 4 - 2 * rank));
    const rows = [...routedAway(0), ...routedAway(1)].reduce((sum, count) => sum + count);
    const counts = 2 * L * (m / 2) * 4 * (E / 2);
    const denseGradients = 4 * (PARAMETERS - L * MLP + L * E * h);
    for (const { bytesSent } of ranks)
      expectNear("sent ep=2", bytesSent, 2 * rows * 4 * h + counts + denseGradients + NORM_BYTES, 0);
  });
});

test.each(["pp=2", "dp=2", "dp=2 shard=optimizer"])(
  "under `%s`, three times the layers take no more waits",
  async (words) => {
    const waits = async (suffix) => (await measure(words + suffix)).map((rank) => rank.waits);
    const [shallow, deep] = [await waits(""), await waits(` layers=${3 * L}`)];
    if (process.env.SHARDLAB_DEBUG) console.log("waits", words, shallow, deep);
    expect(deep).toEqual(shallow);
  },
);

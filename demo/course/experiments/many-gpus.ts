/** The experiments of the chapters on parallelism. The chapters, in docs/course/, derive each formula. */
import { communicationOf } from "../../../src/index.ts";
import { sum } from "../../components/format.ts";
import { type Finding, figure } from "./finding.ts";
import { firstStep, type Probe, train } from "./probe.ts";
import { A, b, kvWidth, L, N, S, s, W } from "./sizes.ts";

export async function* dataParallelism(probe: Probe): AsyncGenerator<Finding> {
  const allReduce = (n: number): [string, number] => ["2 W (n − 1) / n", (2 * W * (n - 1)) / n];
  const [alone, two] = [await probe.step({}), await probe.step({ "parallel.dp": 2 })];
  yield figure("Gradient's norm, n = 1", "decimal", alone.gradNorm);
  yield figure("Gradient's norm, n = 2", "decimal", two.gradNorm);
  yield figure("Sent by a rank, n = 2", "bytes", two.bytesSent, allReduce(2));

  // Both runs are replayed on one link, on which the all-reduce takes a third as long as the first run computes.
  let gbPerSecond: number | undefined;
  for (const [label, overlap] of [
    ["Without overlap", false],
    ["With overlap", true],
  ] as const) {
    const fields = { "parallel.dp": 4, "parallel.overlap": overlap };
    const run = await probe.withRun(fields, "mini-llama", async (trainer) => {
      const { bytesSent } = await firstStep(trainer);
      const computed = (await trainer.replayTimeline()).events.filter(({ rank, kind }) => !rank && kind === "compute");
      // A coarse clock can time all of a tiny model's work as 0.
      gbPerSecond ??= (3 * bytesSent) / 1e6 / Math.max(1, sum(computed.map(({ duration }) => duration)));
      return { bytesSent, ...(await trainer.replayTimeline({ gbPerSecond })) };
    });
    const time = run && communicationOf(run.events);
    yield figure(`${label}: sent, n = 4`, "bytes", (run ?? (await probe.trace(fields))).bytesSent, allReduce(4));
    yield figure(
      `${label}: exposed`,
      "percent",
      time && time.exposedMs / time.totalMs,
      overlap ? undefined : ["all", 1],
    );
    if (run) yield { kind: "timeline", label, events: run.events, ranks: 4 };
  }
}

export async function* zero(probe: Probe): AsyncGenerator<Finding> {
  const n = 4;
  const stages = [
    { name: "DDP", shard: "none", state: ["16 N", 16 * N], times: 2 },
    { name: "ZeRO-1", shard: "optimizer", state: ["(8 + 8/n) N", (8 + 8 / n) * N], times: 2 },
    { name: "ZeRO-2", shard: "gradients", state: ["(4 + 12/n) N", (4 + 12 / n) * N], times: 2 },
    { name: "ZeRO-3", shard: "full", state: ["16 N / n", (16 * N) / n], times: 3 },
  ] as const;
  for (const { name, shard, state, times } of stages) {
    const { memory, bytesSent } = await probe.step({ "parallel.dp": n, "parallel.shard": shard });
    yield figure(`${name}: model state`, "bytes", memory.weights + memory.gradients + memory.optimizer, [...state]);
    yield figure(`${name}: sent`, "bytes", bytesSent, [`${times} W (n − 1) / n`, (times * W * (n - 1)) / n]);
  }
}

export async function* tensorParallelism(probe: Probe): AsyncGenerator<Finding> {
  const plain = await probe.step({ "parallel.tp": 2 });
  yield figure("tp: weights", "bytes", plain.memory.weights, ["W / 2", W / 2]);
  yield figure("tp: sent", "bytes", plain.bytesSent, ["(4 L + 2) · A", (4 * L + 2) * A]);
  yield figure("tp: saved activations", "bytes", plain.memory.saved, ["S / 2 + 2 L · A", S / 2 + 2 * L * A]);
  const sequence = await probe.step({ "parallel.tp": 2, "parallel.sp": true });
  yield figure("tp and sp: sent", "bytes", sequence.bytesSent, ["(5 L + 2) · A", (5 * L + 2) * A]);
  yield figure("tp and sp: saved activations", "bytes", sequence.memory.saved, ["S / 2", S / 2]);
}

/** Four stages of two layers each, and micro-batches of one sequence. */
const p = 4;
const PIPELINE = { "parallel.pp": p, "model.layers": 2 * p, "data.microBatch": 1 };

export async function* pipelines(probe: Probe): AsyncGenerator<Finding> {
  const m = b;
  const savedByOne = (S * 2) / L / b;
  const holding = (count: number): [string, number] => [`${count} × a micro-batch's`, count * savedByOne];
  const cases = [
    { label: "GPipe", schedule: "gpipe", first: m, last: m },
    { label: "1F1B", schedule: "1f1b", first: p, last: 1 },
  ];
  for (const { label, schedule, first, last } of cases) {
    const { bubble, events, memory, savedByLast } = await probe.pipeline({
      ...PIPELINE,
      "parallel.schedule": schedule,
    });
    yield figure(`${label}: bubble`, "percent", bubble, ["(p − 1) / m", (p - 1) / m]);
    yield figure(`${label}: held by the first stage`, "bytes", memory.saved, holding(first));
    yield figure(`${label}: held by the last stage`, "bytes", savedByLast, holding(last));
    yield { kind: "timeline", label, events, ranks: p };
  }
}

export async function* zeroBubble(probe: Probe): AsyncGenerator<Finding> {
  const m = b;
  const cases = [
    { label: "1F1B", schedule: "1f1b", bubble: ["(p − 1) / m", (p - 1) / m], sent: ["2 A", 2 * A] },
    { label: "ZB-H1", schedule: "zero-bubble", bubble: ["(p − 1) / 3m", (p - 1) / (3 * m)], sent: ["2 A", 2 * A] },
    { label: "DualPipeV", schedule: "dualpipe-v", bubble: ["(p − 1) / 6m", (p - 1) / (6 * m)], sent: ["4 A", 4 * A] },
  ] as const;
  for (const { label, schedule, ...formulas } of cases) {
    const { bubble, events, bytesSent } = await probe.pipeline({ ...PIPELINE, "parallel.schedule": schedule });
    yield figure(`${label}: bubble`, "percent", bubble, [...formulas.bubble]);
    yield figure(`${label}: sent by a middle stage`, "bytes", bytesSent, [...formulas.sent]);
    yield { kind: "timeline", label, events, ranks: p };
  }
}

export async function* contextParallelism(probe: Probe): AsyncGenerator<Finding> {
  const K = 4 * b * s * 2 * kvWidth;
  for (const c of [2, 4]) {
    const { memory, bytes, loss } = await probe.traffic("ring", { "parallel.cp": c });
    yield figure(`c = ${c}: saved activations`, "bytes", memory.saved, ["S / c", S / c]);
    yield figure(`c = ${c}: sent round the ring`, "bytes", bytes, ["L (3c − 2) K / c", (L * (3 * c - 2) * K) / c]);
    yield figure(`c = ${c}: loss`, "decimal", loss);
  }
}

export async function* experts(probe: Probe): AsyncGenerator<Finding> {
  const [E, k, n, layers] = [8, 2, 2, 2];
  const model = { "model.experts": E, "model.topK": k, "model.layers": layers };
  const { bytes } = await probe.traffic("all-to-all", { ...model, "parallel.dp": n, "parallel.ep": n }, "mini-mixtral");
  // Each of the n ranks has its own part of the batch.
  yield figure("Sent by all-to-all, n = 2", "bytes", bytes, [
    "4 L k (A / n) (n − 1) / n",
    (4 * layers * k * A * (n - 1)) / n ** 2,
  ]);

  for (const [label, auxLoss] of [
    ["No balance loss", 0],
    ["With it", 0.1],
  ] as const) {
    const fields = { ...model, "model.auxLoss": auxLoss, "optim.lr": 0.02, "data.globalBatch": 4, "trainer.steps": 50 };
    const shares = (await probe.withRun(fields, "mini-mixtral", train))?.at(-1)?.expertShares?.flat();
    yield figure(
      `${label}: busiest expert's share`,
      "percent",
      shares && Math.max(...shares),
      auxLoss ? ["1 / E", 1 / E] : ["at most 1 / k", 1 / k],
    );
  }
}

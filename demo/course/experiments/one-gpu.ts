/** The experiments of the chapters on one GPU. The chapters, in docs/course/, derive each formula. */
import { runBenchmark } from "../../../src/index.ts";
import { type Finding, figure } from "./finding.ts";
import { type Probe, train } from "./probe.ts";
import { A, b, heads, L, N, S, s, V } from "./sizes.ts";

export async function* step(probe: Probe): AsyncGenerator<Finding> {
  // With weights this small, the first logits are all near zero.
  const fields = { "model.initStd": 0.02, "trainer.steps": 30 };
  const { parameters, modelFlopsPerStep } = await probe.trace(fields);
  yield figure("Parameters", "count", parameters, ["N", N]);
  yield figure("FLOPs in a step", "count", modelFlopsPerStep, ["6 · N · b · s", 6 * N * b * s]);
  const losses = (await probe.withRun(fields, "mini-llama", train))?.map(({ loss }) => loss);
  yield figure("Loss at step 1", "decimal", losses?.[0], ["ln V", Math.log(V)]);
  yield figure("Loss at step 30", "decimal", losses?.at(-1));
  if (losses) yield { kind: "curve", label: "Loss", losses };
}

export async function* memory(probe: Probe): AsyncGenerator<Finding> {
  const { memory } = await probe.step({});
  yield figure("Weights", "bytes", memory.weights, ["4 N", 4 * N]);
  yield figure("Gradients", "bytes", memory.gradients, ["4 N", 4 * N]);
  yield figure("Optimizer state", "bytes", memory.optimizer, ["8 N", 8 * N]);
  yield figure("Saved activations", "bytes", memory.saved, ["S", S]);
  const doubled = await probe.step({ "data.globalBatch": 2 * b, "data.microBatch": 2 * b });
  yield figure("Saved, with twice the batch", "bytes", doubled.memory.saved, ["2 S", 2 * S]);
}

/** The rows and columns of outputs that share their loads from main memory, in some of the matmul's variants. */
const TILES = { "plain-tiles": [16, 16], "registers-4x4": [4, 4], "registers-8x8": [8, 8], "staged-64": [64, 64] };

export async function* matmul(probe: Probe): AsyncGenerator<Finding> {
  const report = probe.hasGpu
    ? await runBenchmark({ suites: ["kernels"], quick: true, filter: "^matmul nt," })
    : undefined;
  const msOf = (name: string): number => {
    const result = report?.kernels.find(({ variant }) => variant === name);
    if (!result?.time) throw new Error(`The variant ${name} could not be timed here. ${result?.failure ?? ""}`);
    return result.time.ms;
  };
  const loadsOf = (rows: number, columns: number): number => 1 / rows + 1 / columns;
  for (const [name, [rows, columns]] of Object.entries(TILES)) {
    yield figure(`Speed of ${name}, over naive's`, "ratio", report && msOf("naive") / msOf(name), [
      `if only loads counted: 1.25 / (1/${rows} + 1/${columns})`,
      loadsOf(1, 4) / loadsOf(rows, columns),
    ]);
  }
}

export async function* flashAttention(probe: Probe): AsyncGenerator<Finding> {
  for (const length of [128, 256]) {
    const fields = { "data.seqLength": length, "data.globalBatch": 1 };
    const flash = await probe.step(fields);
    const unfused = await probe.step({ ...fields, "model.attention": "unfused" });
    const scores: [string, number] = ["4 · L · heads · s²", 4 * L * heads * length ** 2];
    yield figure(`Saved with flash, s = ${length}`, "bytes", flash.memory.saved, ["S", (S * length) / (b * s)]);
    yield figure(`Extra without it, s = ${length}`, "bytes", unfused.memory.saved - flash.memory.saved, scores);
    if (length === 128) continue;
    yield figure("Loss with flash", "decimal", flash.loss);
    yield figure("Loss without it", "decimal", unfused.loss);
  }
}

export async function* precision(probe: Probe): AsyncGenerator<Finding> {
  const cases = [
    { name: "f32", state: 16, saved: ["S", S] },
    { name: "bf16", state: 18, saved: ["S / 2", S / 2] },
  ] as const;
  for (const { name, state, saved } of cases) {
    const { memory, loss } = await probe.step({ "trainer.precision": name });
    const bytes = memory.weights + memory.gradients + memory.optimizer;
    yield figure(`${name}: model state`, "bytes", bytes, [`${state} N`, state * N]);
    yield figure(`${name}: saved activations`, "bytes", memory.saved, [...saved]);
    yield figure(`${name}: loss`, "decimal", loss);
  }
  const { memory, loss } = await probe.step({ "trainer.precision": "fp8" });
  yield figure("fp8: saved activations", "bytes", memory.saved);
  yield figure("fp8: loss", "decimal", loss);
}

export async function* recomputation(probe: Probe): AsyncGenerator<Finding> {
  const cases = [
    { name: "Plain", fields: {}, saved: ["S", S] },
    { name: "4 micro-batches", fields: { "data.microBatch": b / 4 }, saved: ["S / 4", S / 4] },
    { name: "Recomputed", fields: { "trainer.recompute": true }, saved: ["(L + 2) · A", (L + 2) * A] },
  ] as const;
  for (const { name, fields, saved } of cases) {
    const { memory, gradNorm } = await probe.step(fields);
    yield figure(`${name}: saved activations`, "bytes", memory.saved, [...saved]);
    yield figure(`${name}: gradient's norm`, "decimal", gradNorm);
  }
  const [plain, recomputed] = [await probe.trace({}), await probe.trace({ "trainer.recompute": true })];
  yield figure("Recomputed: FLOPs over plain's", "ratio", recomputed.flopsPerStep / plain.flopsPerStep, [
    "4 / 3",
    4 / 3,
  ]);
}

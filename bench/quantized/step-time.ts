// How much slower a step of llama-lora is on a quantized base. The three bases take turns, so that other work on the
// machine slows them alike. On a software adapter, the process's CPU time is the steadier figure. The model has
// SmolLM2-135M's shape and random weights, so nothing is downloaded.
//   deno run -A bench/quantized/step-time.ts [ROUNDS] [key=value ...]
import process from "node:process";
import { TrialRun } from "../../src/bench/trial-run.ts";
import { probeAdapter, workersGone } from "../../src/train/cluster/workers.ts";
import { resolveRecipe } from "../../src/train/recipe/recipe.ts";
import { table } from "../../src/util/format.ts";

const BASES = ["same", "int8", "nf4"];
const RECIPE = {
  model: { layers: 30, hidden: 576, heads: 9, kvHeads: 3, ffn: 1536, vocab: 49152, tieEmbeddings: true, type: "llama" },
  data: { path: "mock", seqLength: 512, globalBatch: 2 },
  lora: { rank: 16, alpha: 32, dropout: 0.1 },
  trainer: { precision: "bf16" },
};

function median(values: readonly number[]): number {
  const sorted = values.toSorted((a, b) => a - b);
  return (sorted[(sorted.length - 1) >> 1] + sorted[sorted.length >> 1]) / 2;
}

async function timeStep(run: TrialRun): Promise<{ wall: number; cpu: number }> {
  const [start, before] = [performance.now(), process.cpuUsage()];
  await run.train(1);
  const { user, system } = process.cpuUsage(before);
  return { wall: (performance.now() - start) / 1e3, cpu: (user + system) / 1e6 };
}

const rounds = Number(Deno.args.find((word) => !word.includes("=")) ?? 3);
const overrides = Object.fromEntries(Deno.args.filter((word) => word.includes("=")).map((word) => word.split("=")));
const runs: TrialRun[] = [];
for (const base of BASES)
  runs.push(await TrialRun.open(resolveRecipe(RECIPE, { ...overrides, "lora.base": base }), {}));
for (const run of runs) await run.train(1); // Some drivers compile a kernel only when it first runs.

const times = BASES.map((): { wall: number; cpu: number }[] => []);
for (let round = 0; round < rounds; round++) {
  for (const [index, run] of runs.entries()) times[index].push(await timeStep(run));
}

const rows = BASES.map((base, index) => [
  base,
  (runs[index].cluster.summaries[0].memory.weights / 1e6).toFixed(1),
  ...(["wall", "cpu"] as const).flatMap((clock) => [
    median(times[index].map((time) => time[clock])).toFixed(2),
    median(times[index].map((time, round) => time[clock] / times[0][round][clock])).toFixed(2),
  ]),
]);
console.log((await probeAdapter()).name);
console.log(table([["lora.base", "weights MB", "step s", "/ same", "CPU s", "/ same"], ...rows]));
for (const { cluster } of runs) await cluster.close();
await workersGone();

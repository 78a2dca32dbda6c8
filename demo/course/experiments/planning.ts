/** The last chapter's experiment: a small run that is cut in all five ways, and then a plan of Llama 3.1 405B. */
import { type Plan, plan, type RecipeInput, recipes } from "../../../src/index.ts";
import { type Finding, figure } from "./finding.ts";
import type { Fields, Probe } from "./probe.ts";

const FIVE_WAYS = { "parallel.tp": 2, "parallel.pp": 2, "parallel.cp": 2, "parallel.dp": 2, "parallel.ep": 2 };

/** The layout that the chapter arrives at, for 16,384 H100s. */
const LLAMA_405B = {
  "trainer.precision": "bf16",
  "parallel.tp": 8,
  "parallel.cp": 2,
  "parallel.pp": 16,
  "parallel.virtualStages": 7,
  "parallel.dp": 64,
  "data.globalBatch": 2048,
};

const TOKENS = 15.6e12;

export async function* planning(probe: Probe): AsyncGenerator<Finding> {
  const small = { "model.layers": 2, "data.microBatch": 2 };
  const [alone, sharded] = [
    await probe.step(small, "mini-mixtral"),
    await probe.step({ ...small, ...FIVE_WAYS }, "mini-mixtral"),
  ];
  const { saved } = (await probe.trace({ ...small, ...FIVE_WAYS }, "mini-mixtral")).stages[0].memory;
  yield figure("Small run: gradient's norm on 1 rank", "decimal", alone.gradNorm);
  yield figure("The same on 16 ranks", "decimal", sharded.gradNorm);
  yield figure("Saved on the first of them", "bytes", probe.hasGpu ? sharded.memory.saved : undefined, [
    "its plan",
    saved,
  ]);

  const planned = (changes: Fields): Promise<Plan> =>
    plan(recipes["llama3-405b"].full as RecipeInput, { overrides: { ...LLAMA_405B, ...changes }, tokens: TOKENS });
  const [large, withoutCp] = [await planned({}), await planned({ "parallel.cp": 1, "parallel.dp": 128 })];
  const [N, peak] = [large.parameters, 16_384 * 989e12];
  const { weights, gradients, optimizer } = large.stages[1].memory;
  yield figure("405B: model state of a rank", "bytes", weights + gradients + optimizer, [
    "(6 + 12/n) N / (tp · pp)",
    ((6 + 12 / 128) * N) / (8 * 16),
  ]);
  yield figure("405B: all its memory, with cp = 1", "bytes", withoutCp.expectedBytes);
  yield figure("405B: all its memory, with cp = 2", "bytes", large.expectedBytes);
  yield figure("405B: simulated MFU", "percent", large.utilisation, ["rule of thumb", 0.4]);
  yield figure("405B: simulated days", "count", large.days, [
    "6 N · tokens / (0.4 · peak)",
    (6 * N * TOKENS) / (0.4 * peak) / 86_400,
  ]);
}

// The parts of the tuner. Where a test needs times, it makes them up.
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { MOCK } from "../../../src/data/mock.ts";
import { Gpu } from "../../../src/gpu/gpu.ts";
import { oneThreadEach } from "../../../src/kernels/kernel.ts";
import { MATMUL_VARIANTS } from "../../../src/kernels/matmul/variants.ts";
import { recipes } from "../../../src/recipes/recipes.ts";
import { prepareRun } from "../../../src/train/prepare.ts";
import { agree } from "../../../src/train/tuning/agreement.ts";
import { trusted } from "../../../src/train/tuning/first-use.ts";
import { race } from "../../../src/train/tuning/race.ts";
import { Search } from "../../../src/train/tuning/search.ts";
import { cutToSize, standInFor } from "../../../src/train/tuning/stand-in.ts";
import { candidatesFor, chosenFor, keyOf } from "../../../src/train/tuning/tasks.ts";
import { Track } from "../../../src/train/tuning/track.ts";
import { transferWinners } from "../../../src/train/tuning/transfer.ts";
import { traceWorkload } from "../../../src/train/tuning/workload.ts";
import { storeWithText } from "../../support/runs.ts";

const TUNING = { adapterClass: "gpu" };
/** Every product starts from one variant, whatever the defaults are. */
const ALL_NAIVE = {
  ...TUNING,
  pinned: Object.fromEntries(["nt", "nn", "tn"].map((layout) => [`matmul: ${layout}, small`, "naive"])),
};
const GPU = { class: "gpu", features: [] };

function product(layout, m, n, k, more = {}) {
  const operation = { tunable: "matmul", spec: { layout, m, n, k, ...more.spec } };
  return { ...operation, key: keyOf(operation), types: more.types ?? ["f32", "f32"], cost: m * n * k };
}

const pinned = (name) => ({ name, pinned: { matmul: name } });

describe("a race", () => {
  /** Its heat takes the first of these times, and its samples in the final the rest. */
  const entrant = (...times) => ({ times });
  const load = async ({ times }) => times && (async () => times.shift());
  const EFFORT = { samples: 3, sampleMs: 1 };

  test.each([
    ["a clear lead wins", [8, 8, 8, 8], 1.25],
    ["so does one with a slow heat and a spoilt sample", [12, 8, 30, 8], 1.25],
    ["a narrow lead does not", [9.7, 9.7, 9.7, 9.7], 1],
    ["nor does one lucky sample", [5, 5, 10, 10], 1],
  ])("%s", async (_, times, speedup) => {
    const [holder, rival] = [entrant(10, 10, 10, 10), entrant(...times)];
    const result = await race(holder, [rival], load, EFFORT);
    expect([result.speedup, result.winner === rival]).toEqual([speedup, speedup > 1]);
  });

  test("times a hopeless rival once, and lets a rival replace a holder that cannot run", async () => {
    const [slow, fast] = [entrant(50, 50), entrant(20, 20)];
    const result = await race({}, [slow, fast], load, EFFORT);
    expect([result.winner === fast, slow.times]).toEqual([true, [50]]);
  });
});

test("a search takes one task of each kind first, and does not retry what was hopeless on a like shape", async () => {
  const tasks = [product("nt", 512, 512, 512), product("nt", 512, 256, 512), product("nn", 256, 256, 512)];
  const [hopeless, best] = candidatesFor(tasks[0], GPU).filter((name) =>
    ["gpu", "apple"].every((adapterClass) => name !== chosenFor(tasks[0], { adapterClass })),
  );
  const msOf = ({ name }) => ({ [hopeless]: 100, [best]: 5 })[name] ?? 10;
  const races = [];
  const track = {
    adapter: GPU,
    async race(task, _tuning, holder, rivals) {
      races.push({ task, rivals: rivals.map(({ name }) => name) });
      const [winner] = [holder, ...rivals].sort((a, b) => msOf(a) - msOf(b));
      const heats = new Map([holder, ...rivals].map((entrant) => [entrant, msOf(entrant)]));
      return { winner, speedup: msOf(holder) / msOf(winner), heats };
    },
  };
  const events = [];
  await new Search(track, { tasks, tuning: ALL_NAIVE, choosesLoads: false }, (event) => events.push(event)).run();

  expect(races.map(({ task }) => tasks.indexOf(task))).toEqual([0, 2, 0, 1, 2]);
  expect(races.map(({ rivals }) => rivals.includes(hopeless))).toEqual([false, false, true, false, false]);
  expect(events.at(-1).finding).toMatchObject({ speedup: 2, pinned: { "matmul: nn 256x256x512": best } });
});

test("a winner carries to like shapes, and to all shapes only where the defaults are plainly wrong", () => {
  const timed = [product("nt", 512, 512, 512), product("tn", 512, 512, 512)];
  const [like, thin, other] = [product("nt", 512, 500, 400), product("nt", 512, 8, 512), product("nn", 512, 512, 512)];
  const winner = chosenFor(timed[0], { adapterClass: "apple" });
  const carriedAt = (speedup) => {
    const findings = timed.map((task) => ({ task, winner, speedup, tried: [winner] }));
    return transferWinners([...timed, like, thin, other], findings, ALL_NAIVE, GPU);
  };
  const won = timed.map((task) => ({ task, winner, speedup: 3, tried: [winner] }));
  expect([trusted(won, new Set([`matmul/${winner}`])), trusted(won, new Set(["matmul/naive"]))]).toEqual([[], won]);
  expect(carriedAt(1.2)).toEqual({ [like.key]: winner });
  expect(carriedAt(3)).toMatchObject({ [like.key]: winner, [other.key]: winner });
});

test.each([
  ["mini-mixtral", { "parallel.dp": 2, "parallel.ep": 2, "parallel.tp": 2, "trainer.precision": "fp8" }],
  ["mini-llama", { "parallel.pp": 2, "parallel.cp": 2, "lora.rank": 2, "trainer.precision": "bf16" }],
  ["mini-llama", { "model.attention": "unfused", "parallel.dp": 2, "parallel.shard": "full" }],
  ["mini-llama", { "trainer.precision": "fp8", "trainer.fp8ParamGather": true, "trainer.fp8Attention": true }],
  ["mini-ec-dit", {}],
  ["mini-qwen-vl", {}],
  ["mini-bert", {}],
  ["mini-t5", {}],
])("each task of %s %j has a stand-in that launches the same operation", async (name, overrides) => {
  const { recipe } = await prepareRun(storeWithText(), recipes[name].recipe, { ...overrides, "data.path": MOCK });
  const { tasks } = traceWorkload(recipe, TUNING);
  expect(tasks.map(({ tunable }) => tunable)).toEqual(expect.arrayContaining(["matmul", "rows"]));
  for (const task of tasks.filter(({ tunable }) => tunable !== "rows")) {
    const operations = standInFor(task)(TUNING).program.flatMap(({ operation }) => operation ?? []);
    expect(operations).not.toEqual([]);
    for (const { spec } of operations) expect(spec).toEqual(task.spec);
  }
});

test("a CPU's variants are candidates only on a CPU", () => {
  const task = product("nt", 512, 512, 512);
  const forCpu = chosenFor(task, { adapterClass: "software" });
  expect(candidatesFor(task, GPU)).not.toContain(forCpu);
  expect(candidatesFor(task, { ...GPU, class: "software" })).toContain(forCpu);
});

test("a task that is too large to time whole is cut down, and keeps a wide output", () => {
  const { m, n, k } = cutToSize(product("nt", 8192, 8192, 8192), "gpu").spec;
  expect([m, n, k]).toEqual([2048, 2048, 1024]);
});

describe("on the device", () => {
  async function openGpu() {
    const gpu = await Gpu.open();
    onTestFinished(() => gpu.close());
    return gpu;
  }

  test("two variants agree on a ragged, grouped product in fp8", async () => {
    const task = product("tn", 13, 10, 21, { spec: { groups: 3, isScaled: true }, types: ["e5m2", "e4m3"] });
    const naive = { ...TUNING, pinned: { matmul: "naive" } };
    expect(await agree(await openGpu(), standInFor(task), TUNING, naive)).toBe(true);
  });

  test("a variant that is fast because it is wrong, or that does not compile, is left out with a warning", async () => {
    const faulty = (name, code) => ({ name, source: "own", grid: () => oneThreadEach(1), code: () => code });
    MATMUL_VARIANTS.push(faulty("idle", "fn run(task: u32) {}"), faulty("garbled", "not WGSL"));
    onTestFinished(() => void MATMUL_VARIANTS.splice(-2));
    const onWarning = vi.fn();
    const track = await Track.on(await openGpu(), Number.MAX_SAFE_INTEGER, ({ warning }) => onWarning(warning));
    const rivals = [pinned("garbled"), pinned("idle")];
    expect(await track.race(product("nt", 256, 256, 256), TUNING, pinned("naive"), rivals, 1)).toBeUndefined();
    expect(onWarning.mock.calls.flat()).toEqual([
      expect.stringContaining("garbled, since it does not run here"),
      expect.stringContaining("idle, since its result differs from that of naive"),
    ]);
  });

  test("nothing is launched after the deadline", async () => {
    const gpu = await openGpu();
    const track = await Track.on(gpu, Date.now(), expect.fail);
    const task = product("nt", 64, 64, 64);
    expect(await track.race(task, TUNING, pinned(chosenFor(task, TUNING)), [pinned("naive")], 1)).toBeUndefined();
    expect(gpu.queue.counts.dispatches).toBe(0);
  });
});

import { parse } from "csv-parse/sync";
import { describe, expect, it } from "vitest";
import { MemoryStore } from "../../src/io/store/memory-store.ts";
import { readJson, readText, writeJson } from "../../src/io/text/text.ts";
import { describeChoice, listMeshes, ownChoice, recipeOf, valuesOf } from "../../src/planner/autoconfig/choices.ts";
import { type Predict, rankChoices } from "../../src/planner/autoconfig/rank.ts";
import { runSearch, type Search, type SearchHost } from "../../src/planner/autoconfig/search.ts";
import { scaleShape } from "../../src/planner/autoconfig/size.ts";
import { describedHardware, type Hardware } from "../../src/planner/hardware.ts";
import { planRecipe } from "../../src/planner/plan.ts";
import { draftToPlan } from "../../src/planner/request.ts";
import { recipes } from "../../src/recipes/recipes.ts";
import type { Overrides, RecipeInput } from "../../src/train/recipe/fields.ts";
import { draftRecipe, resolveRecipe } from "../../src/train/recipe/recipe.ts";
import { copyOfFixtures, editJson } from "../support/fixture-copy.ts";

const H100 = describedHardware("h100");
/** A search asks only whether `local` is there. */
const ADAPTER: Hardware = { ...H100, name: "adapter", local: {} as Hardware["local"] };

function searchOf(changes: Partial<Search> = {}, overrides: Overrides = {}): Search {
  const { base = recipes["mini-llama"].recipe } = changes;
  const draft = draftRecipe(base, overrides);
  return {
    name: "mini",
    base,
    overrides,
    draft,
    hardware: ADAPTER,
    devices: 2,
    only: PLAIN,
    top: 3,
    steps: 4,
    ...changes,
  };
}

/** Larger micro-batches are faster, up to four, and data parallelism is the best kind. */
const predict: Predict = ({ data: { microBatch }, parallel: { dp } }) => {
  const stepMs = 100 / microBatch / dp ** 3;
  return {
    ...{ parameters: 1, trainableParameters: 1, peakBytes: microBatch, expectedBytes: microBatch, bytesSent: 0 },
    ...{ bubble: 0, tokensPerSecond: 1, utilisation: 0.5, traffic: [], recomputeMs: 0, stages: [] },
    ...{ stepMs, timeMs: { compute: stepMs, communication: 0, idle: 0 }, fits: microBatch < 4, misfit: "too large" },
  };
};

/** Leaves the search only the sizes to vary. */
const PLAIN = { sp: [false], shard: ["none"], recompute: [false], schedule: ["1f1b"] };

/** Each trial is faster than the one before, so measurement overturns the prediction. */
function hostOf(changes: Partial<SearchHost> = {}): SearchHost & { ran: string[] } {
  const ran: string[] = [];
  const runTrial: SearchHost["runTrial"] = async (recipe) => {
    ran.push(describeChoice(ownChoice(recipe)));
    return { stepMs: 10 - ran.length, peakBytes: 1 };
  };
  return { store: new MemoryStore(), out: "out", predict, runTrial, ran, ...changes };
}

describe("the choices", () => {
  it("are every kind of parallelism that the model allows", () => {
    const { meshes } = listMeshes(searchOf({ base: recipes["mini-mixtral"].recipe }));
    const kinds = meshes.map(({ tp, pp, cp, dp, ep }) => [tp, pp, cp, dp, ep].join(""));
    expect(kinds.sort()).toEqual(["11121", "11122", "11211", "12111", "21111"]);
  });

  it("are all valid, distinct and in order", () => {
    const search = searchOf({ devices: 4, only: {} });
    const { candidates } = rankChoices(search, predict);
    for (const { choice } of candidates) expect(() => recipeOf(search, choice)).not.toThrow();
    expect(new Set(candidates.map(({ choice }) => describeChoice(choice))).size).toBe(candidates.length);
    expect(candidates.some(({ choice }) => choice.virtualStages === 2)).toBe(true);
    expect(candidates[0].choice).toMatchObject({ dp: 4, microBatch: 2 });
  });

  it("keep a schedule that is set, and list DualPipeV's two chunks once", () => {
    for (const schedule of ["zero-bubble", "dualpipe-v"]) {
      for (const only of [{}, { virtualStages: [1, 2] }]) {
        const search = searchOf({ only: { ...PLAIN, ...only, schedule: [schedule] } });
        const { candidates, dropped } = rankChoices(search, predict);
        const layouts = candidates.map(({ choice }) => recipeOf(search, choice).parallel);
        expect(layouts.some(({ pp }) => pp === 2)).toBe(true);
        for (const layout of layouts) expect(layout).toMatchObject({ schedule, virtualStages: 1 });
        expect(dropped.some(({ cause }) => cause.includes(schedule))).toBe("virtualStages" in only);
      }
    }
  });

  it("leave a reserve on described hardware, and under expert parallelism a margin on the activations, up to the worst case", () => {
    const GIB = 2 ** 30;
    const fitting = (gib, { reserve = undefined, activations = 40, worst = 200 } = {}) => {
      const expectedMemory = { saved: (activations - 1) * GIB, scratch: GIB, total: gib * GIB };
      const memory = { expectedBytes: gib * GIB, stages: [{ memory: { total: worst * GIB }, expectedMemory }] };
      const search = searchOf({
        base: recipes["mini-mixtral"].recipe,
        hardware: H100,
        only: { ...PLAIN, dp: [2] },
        reserve,
      });
      const { candidates } = rankChoices(search, (recipe) => ({ ...predict(recipe), ...memory }));
      return [...new Set(candidates.map(({ choice }) => choice.ep))].sort();
    };
    // The reserve leaves 76 GiB, and the margin takes 4.
    expect([fitting(71.95), fitting(72.05), fitting(77), fitting(77, { reserve: 0 })]).toEqual([[1, 2], [1], [], [1]]);
    expect(fitting(75, { activations: 5 })).toEqual([1, 2]);
    expect(fitting(75, { worst: 75.5 })).toEqual([1, 2]);
  });

  it("include the counts of virtual stages that divide a stage's layers", () => {
    const search = searchOf({}, { "model.layers": 30 });
    const mesh = { tp: 1, pp: 2, cp: 1, dp: 1, ep: 1 };
    expect(valuesOf(search, mesh, "virtualStages")).toEqual([1, 2, 3, 4, 5, 8, 15]);
  });

  it("keep to the user's lists, and say why a value in them is impossible", () => {
    const search = searchOf({ devices: 4, only: { ...PLAIN, tp: [2, 3, 4], microBatch: [1, 3] } });
    const { candidates, dropped } = rankChoices(search, predict);
    expect(candidates.every(({ choice }) => choice.tp === 2 && choice.microBatch === 1)).toBe(true);
    expect(dropped.map(({ cause }) => cause).join("\n")).toMatch(/--devices.*\n.*kvHeads.*\n.*microBatch \(3\)/);
    expect(() => listMeshes(searchOf({ devices: 7 }))).toThrow(/No layout works on 7 devices/);
  });

  it("keep tp within a node, and may have more workers than this adapter can", () => {
    const search = searchOf(
      { hardware: H100, devices: 128 },
      { "model.heads": 16, "model.kvHeads": 16, "data.globalBatch": 128 },
    );
    expect(Math.max(...listMeshes(search).meshes.map(({ tp }) => tp))).toBe(8);
  });

  it("are explored towards the best, within a budget, when there are many", () => {
    const sizes = { "model.layers": 32, "model.heads": 8, "model.kvHeads": 8, "model.experts": 8 };
    const search = searchOf(
      { base: recipes["mini-mixtral"].recipe, hardware: H100, devices: 512 },
      { ...sizes, "data.globalBatch": 512, "data.seqLength": 8192 },
    );
    const bowl: Predict = (recipe) => {
      const { tp, pp, cp, ep } = recipe.parallel;
      const stepMs = 1 + Math.hypot(...[tp / 2, pp / 8, cp / 4, ep / 2].map(Math.log2));
      return { ...predict(recipe), stepMs };
    };
    const { candidates, dropped, unplanned } = rankChoices(search, bowl);
    expect(candidates[0].choice).toMatchObject({ tp: 2, pp: 8, cp: 4, ep: 2 });
    expect(candidates.length + dropped.length).toBeLessThanOrEqual(250);
    expect(unplanned).toBeGreaterThan(100);
  });
});

describe("a search", () => {
  it("runs the best few, and writes the fastest as a recipe", async () => {
    const host = hostOf();
    const { winner } = await runSearch(searchOf({}, { "optim.lr": "0.5", "trainer.epochs": 2 }), host);
    expect(host.ran).toHaveLength(3);
    expect(winner).toMatchObject({ predictedRank: 3, measured: { stepMs: 7 } });
    const written = resolveRecipe((await readJson(host.store, "out/recipe.json")) as RecipeInput);
    expect(describeChoice(ownChoice(written))).toBe(host.ran[2]);
    expect([written.optim.lr, written.trainer.epochs]).toEqual([0.5, 2]);
  });

  it("runs nothing for described hardware, so its folder opens although the recipe has since changed", async () => {
    const host = hostOf();
    await runSearch(searchOf({ hardware: H100 }), host);
    const { settings } = await readJson(host.store, "out/search.json");
    await editJson(host.store, "out/search.json", { settings: { ...settings, "trainer.recompute": true } });
    expect((await runSearch(searchOf({ hardware: H100 }), host)).winner?.predictedRank).toBe(1);
    expect(host.ran).toEqual([]);
    expect((await readJson(host.store, "out/search.json")).settings).toEqual(settings);
    expect(await readText(host.store, "out/results.txt")).not.toContain("expert");
  });

  it("lists a failure with its cause, and tries the next in its place", async () => {
    const host = hostOf();
    const outcome = await runSearch(searchOf(), {
      ...host,
      runTrial: (recipe, steps) =>
        recipe.parallel.dp === 2 ? Promise.reject(new Error("device lost")) : host.runTrial(recipe, steps),
    });
    expect([outcome.failed.length, host.ran.length]).toEqual([2, 3]);
    expect(await readText(host.store, "out/results.txt")).toMatch(/Failed:\n.*dp=2.*device lost/);
  });

  it("has no winner if every trial fails, and keeps users' text as text in the CSV", async () => {
    const [name, cause] = ['=HYPERLINK("a","b")', '-1, said "it"\nand more'];
    const host = hostOf({ runTrial: () => Promise.reject(new Error(cause)) });
    expect((await runSearch(searchOf({ name }), host)).winner).toBeUndefined();
    expect(await host.store.stat("out/recipe.json")).toBeUndefined();
    const rows = parse(await readText(host.store, "out/results.csv"), { columns: true });
    expect(rows).toContainEqual(expect.objectContaining({ recipe: `'${name}`, status: "failed", cause: `'${cause}` }));
  });

  it("resumes without repeating a finished trial", async () => {
    const [host, stop] = [hostOf(), new AbortController()];
    const first = await runSearch(searchOf(), {
      ...host,
      stopSignal: () => stop.signal,
      runTrial: async (recipe, steps) => (host.ran.length === 0 ? host.runTrial(recipe, steps) : void stop.abort()),
    });
    expect(first.interrupted).toBe(true);
    // A trial never tunes, so that field is no part of a search, and one that was stored without it is the same search.
    expect((await readJson(host.store, "out/search.json")).settings).not.toHaveProperty(["trainer.tune"]);
    expect((await runSearch(searchOf({}, { "trainer.tune": true }), host)).interrupted).toBe(false);
    expect([host.ran.length, new Set(host.ran).size]).toEqual([3, 3]);
  });

  it("resumes from format 1, where a field that the file lacks had its default", async () => {
    // The first release wrote the folder, before recipes had optim.name, with `autoconfig mini-llama model.layers=2
    // data.path=builtin:mock --devices 2 --memory-gb 4 --top 2 --steps 2 --micro-batch 2`.
    const [out, overrides] = ["search-format-1", { "model.layers": 2, "data.path": "builtin:mock" }];
    const host = hostOf({ store: await copyOfFixtures(out), out });
    const { settings, trials } = await readJson(host.store, `${out}/search.json`);
    const hardware = { ...ADAPTER, name: settings["the hardware's name"], memoryGb: 4 };
    const resume = async (changes) => {
      const draft = await draftToPlan(recipes["mini-llama"].recipe, { overrides: { ...overrides, ...changes } });
      return runSearch(searchOf({ draft, hardware, only: { ...PLAIN, microBatch: [2] }, steps: 2 }, overrides), host);
    };
    await resume({});
    expect(host.ran).toHaveLength(1);
    expect((await readJson(host.store, `${out}/search.json`)).trials).toMatchObject(trials);

    await editJson(host.store, `${out}/search.json`, { settings: { ...settings, "trainer.recompute": undefined } });
    await expect(resume({ "trainer.recompute": true })).rejects.toThrow("search: trainer.recompute was false and is");
    await editJson(host.store, `${out}/search.json`, { settings: { ...settings, "optim.fromALaterVersion": 1 } });
    await expect(resume({})).rejects.toThrow("optim.fromALaterVersion was 1 and is now not set");
  });

  it("refuses a folder that holds anything but the same search", async () => {
    const host = hostOf();
    await runSearch(searchOf(), host);
    await expect(runSearch(searchOf({ devices: 4 }, { "model.layers": 8 }), host)).rejects.toThrow(
      /model.layers was 4 and is now 8; --devices was 2 and is now 4/,
    );
    await writeJson(host.store, "out/search.json", { kind: "autoconfig", format: 2 });
    await expect(runSearch(searchOf(), host)).rejects.toThrow(/has format 2/);
    await writeJson(host.store, "out/search.json", { kind: "autoconfig", format: 1 });
    await expect(runSearch(searchOf(), host)).rejects.toThrow(/is damaged/);
    await host.store.remove("out/search.json");
    await expect(runSearch(searchOf(), host)).rejects.toThrow(/does not hold a search/);
  });
});

describe("a suggested size", () => {
  it("is a valid model at any depth", () => {
    for (const { recipe } of [recipes["mini-mixtral"], recipes["mini-dit"]]) {
      const { model } = draftRecipe(recipe, {});
      for (let layers = 1; layers < 200; layers = Math.ceil(1.2 * layers)) {
        const scaled = { ...model, ...scaleShape(model, layers) };
        expect(() => resolveRecipe({ ...recipe, model: scaled })).not.toThrow();
      }
    }
  });

  it("trains within the budget by the planner's own figures, and uses much of it", async () => {
    const options = { tokens: 1e9, cache: new Map() };
    const host = hostOf({ predict: (recipe) => planRecipe(recipe, H100, options) });
    const search = searchOf({ hardware: H100 });
    const days = 3 * Number(rankChoices(search, host.predict).candidates[0].predicted.days);
    const { size } = await runSearch({ ...search, days }, host);
    const suggested = resolveRecipe(search.base, size?.suggested?.overrides);
    expect(suggested.model.layers).toBeGreaterThan(4);
    const share = Number(planRecipe(suggested, H100, options).days) / days;
    expect(share).toBeLessThanOrEqual(1);
    expect(share).toBeGreaterThan(0.6);
    const hopeless = await runSearch({ ...search, days: days / 1e4 }, host);
    expect(hopeless.size?.suggested).toBeUndefined();
  });
});

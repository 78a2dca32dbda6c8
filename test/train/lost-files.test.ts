import { describe, expect, test } from "vitest";
import { FolderStore, InputError, MemoryStore, TrainedModel, Trainer } from "../../src/index.ts";
import { prepareRun } from "../../src/train/prepare.ts";
import { RunFolder } from "../../src/train/run-folder.ts";
import { openSource } from "../../src/train/source.ts";
import { fillingUp } from "../support/crashes.ts";
import { reuseWorkers } from "../support/reuse-workers.ts";
import { readMetrics, storeWithText, TINY, train } from "../support/runs.ts";

reuseWorkers();

const SMALL = { ...TINY, model: { type: "llama", layers: 1, hidden: 8, heads: 1, kvHeads: 1, ffn: 8 } };
const ONE = { "trainer.steps": 2, "trainer.checkpointEvery": 1, "trainer.keep": 1, "data.split": "100" };
const SEVERAL = { ...ONE, "trainer.keep": 2 };
const LORA = { ...ONE, "model.from": "one", "lora.rank": 2 };
const BEST = { ...ONE, "data.split": "90,10,0", "trainer.keepBy": "best" };
const RUNS = { one: ONE, several: SEVERAL, lora: LORA };

const run = (store, out, overrides) => train({ store, out, overrides }, { base: SMALL });

async function filesIn(store, path = "") {
  if ((await store.stat(path)).kind === "file") return { [path.slice(1)]: await store.read(path) };
  const parts = await Promise.all((await store.list(path)).map((name) => filesIn(store, `${path}/${name}`)));
  return Object.assign({}, ...parts);
}

async function tensorsOf({ weights }) {
  return Promise.all([...weights.shapes.keys()].map(async (name) => (await weights.read(name)).join()));
}

const original = storeWithText();
for (const [name, overrides] of Object.entries(RUNS)) await run(original, name, overrides);
const FILES = await filesIn(original);

/** A copy of all the runs, in which some files are replaced, or missing where undefined. */
const withFiles = (changes) =>
  new MemoryStore(Object.fromEntries(Object.entries({ ...FILES, ...changes }).filter(([, bytes]) => bytes)));

describe.each(Object.keys(RUNS))("with each file of the run %s deleted or emptied in turn", (name) => {
  const last = `${name}/checkpoints/step-2`;
  const weights = `${last}/${name === "lora" ? "adapter" : "model"}.safetensors`;
  const paths = Object.keys(FILES).filter((path) => path.startsWith(`${name}/`));
  const cases = paths.flatMap((path) => [undefined, new Uint8Array()].map((bytes) => [path, bytes]));

  test("a start keeps the weights and their metrics, and the weights can be used", async () => {
    const expected = await tensorsOf(await openSource(original, name));
    expect(paths).toEqual(expect.arrayContaining([weights, `${last}/manifest.json`, `${name}/recipe.json`]));
    for (const [path, bytes] of cases) {
      const store = withFiles({ [path]: bytes });
      // These two calls are all that a trainer does to its folder before the first step.
      const folder = new RunFolder(store, name);
      await prepareRun(store, SMALL, RUNS[name], folder).then(
        ({ recipe, checkpoint }) => folder.begin(recipe, checkpoint?.step ?? 0),
        (error) =>
          expect([error instanceof InputError, error.message]).toEqual([true, expect.not.stringMatching(/delete/)]),
      );
      if (path === weights) continue;
      expect(await tensorsOf(await openSource(store, last)), path).toEqual(expected);
      if (path.endsWith("metrics.jsonl")) continue;
      const home = (await store.stat(`${last}/metrics.jsonl`)) ? last : name;
      expect(await readMetrics(store, home), path).toEqual(await readMetrics(original, name));
    }
  });
});

test("a run whose only manifest is lost is refused untouched, and points to its weights", async () => {
  const store = withFiles({ "one/checkpoints/step-2/manifest.json": undefined });
  const before = await filesIn(store);
  const advice = "give one/checkpoints/step-2 to generate, export or model.from";
  await expect(run(store, "one", ONE)).rejects.toThrow(advice);
  await expect(TrainedModel.open(store, "one")).rejects.toThrow(advice);
  expect(await filesIn(store)).toEqual(before);
  const model = await TrainedModel.open(store, "one/checkpoints/step-2");
  expect(model.warnings).toEqual([expect.stringContaining("no check for damage")]);
});

test("weights that may be from an older release's cut-off save give way only to the same recipe", async () => {
  const folder = "one/checkpoints/step-2";
  const store = withFiles({ [`${folder}/manifest.json`]: undefined, [`${folder}/optimizer.safetensors`]: undefined });
  await expect(run(store, "one", { ...ONE, "optim.lr": 0.5 })).rejects.toThrow("weights that other settings made");
  expect(await run(store, "one", ONE)).toHaveLength(2);
  expect(await filesIn(store, `/${folder}`)).toEqual(await filesIn(original, `/${folder}`));
});

test("a first save that was cut off just before its manifest starts again", async () => {
  const store = storeWithText();
  const write = (path, content) =>
    path.endsWith("manifest.json") ? Promise.reject(new Error("killed")) : store.write(path, content);
  await expect(run({ ...fillingUp(store, Infinity).faulty, write }, "one", ONE)).rejects.toThrow("killed");
  expect(await run(store, "one", { ...ONE, "optim.lr": 0.5 })).toHaveLength(2);
  expect(await store.list("one/checkpoints")).toEqual(["step-2"]);
});

test("pruning spares later weights, and under keepBy=best a checkpoint that it cannot rank", async () => {
  const later = "best/checkpoints/step-9/model.safetensors";
  const store = storeWithText();
  await run(store, "best", { ...BEST, "trainer.keep": 2 });
  await store.remove("best/checkpoints/step-1/manifest.json");
  await store.write(later, FILES["one/checkpoints/step-2/model.safetensors"]);
  await run(store, "best", { ...BEST, "trainer.steps": 3 });
  expect(await store.list("best/checkpoints")).toEqual(["step-1", "step-3", "step-9"]);
});

test("a model that is open outlasts its checkpoint's folder on disk", async () => {
  const root = await Deno.makeTempDir();
  const store = new FolderStore(root);
  for (const [path, bytes] of Object.entries(FILES)) if (/^(one|text)/.test(path)) await store.write(path, bytes);
  const [source, model] = [await openSource(store, "one"), await TrainedModel.open(store, "one/checkpoints/step-2")];
  await store.remove("one/checkpoints");
  expect(await tensorsOf(source)).toEqual(await tensorsOf(await openSource(original, "one")));
  await model.export("job", { format: "torchrun", steps: 3 });
  expect(await store.list("job")).toContain("optimizer.safetensors");
  await Deno.remove(root, { recursive: true });
});

test("a reader finds a checkpoint, whichever of its reads the run saves and prunes before", async () => {
  const store = storeWithText();
  const trainer = await Trainer.open(SMALL, { store, out: "live", overrides: { ...ONE, "trainer.steps": 1000 } });
  await trainer.run({ steps: 1 });
  for (let moment = 1, calls = 0; calls >= moment - 1; moment++) {
    calls = 0;
    const racing = Object.fromEntries(
      ["stat", "list", "read", "hold"].map((method) => [
        method,
        async (...args) => {
          if (++calls === moment) await trainer.run({ steps: 1 });
          return store[method](...args);
        },
      ]),
    );
    const source = await openSource(racing, "live");
    expect([source.warnings, (await tensorsOf(source)).length]).toEqual([[], 12]);
  }
  expect(trainer.step).toBeGreaterThan(8);

  // An adapter on the live run outlasts the checkpoint that it started from.
  await run(store, "lora", { ...LORA, "model.from": "live" });
  const expected = await tensorsOf(await openSource(store, "lora"));
  await trainer.run({ steps: 1 }).finally(() => trainer.close());
  expect(await tensorsOf(await openSource(store, "lora"))).toEqual(expected);
});

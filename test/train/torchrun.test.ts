import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { collate } from "../../src/data/batch.ts";
import { TrainedModel } from "../../src/index.ts";
import { openSafetensors } from "../../src/io/tensors/safetensors.ts";
import { readJson, readText } from "../../src/io/text/text.ts";
import { exportSource } from "../../src/train/checkpoint/export.ts";
import { openSource } from "../../src/train/checkpoint/source.ts";
import { resolveRecipe } from "../../src/train/recipe/recipe.ts";
import { encodeRows } from "../../src/train/torchrun/rows.ts";
import { fixtures } from "../support/probe.ts";
import { storeWithText, TEXT } from "../support/runs.ts";

const RUN = "run-format-1";
const CHECKPOINT = `${RUN}/checkpoints/step-2`;
const format = "torchrun";

async function storedRun() {
  const store = storeWithText();
  const copy = async (path) => {
    if ((await fixtures.stat(path)).kind === "file") return store.write(path, await fixtures.read(path));
    for (const name of await fixtures.list(path)) await copy(`${path}/${name}`);
  };
  await copy(RUN);
  return { store, model: await TrainedModel.open(store, RUN) };
}

test("the folder has the live weights, the optimizer, the data and the position", async () => {
  const { store, model } = await storedRun();
  await model.export("out", { format });
  expect((await store.list("out")).join(" ")).toBe(
    "data.bin job.sbatch model optimizer.safetensors settings.json state.json train.py",
  );
  expect(await readJson(store, "out/state.json")).toEqual({ step: 2, updates: 2, position: 8 });
  const settings = await readJson(store, "out/settings.json");
  expect(settings).toMatchObject({
    format: 1,
    data: { seqLength: 16, globalBatch: 4, shuffle: true },
    optim: { lr: 0.01, schedule: "cosine", warmupSteps: 2 },
    auxLoss: 0.01,
    lora: null,
    trainer: { steps: 4, precision: "f32" },
  });
  for (const [copy, original] of [
    ["model/model.safetensors", "model.safetensors"],
    ["optimizer.safetensors", "optimizer.safetensors"],
  ]) {
    const [ours, theirs] = await Promise.all(
      [`${CHECKPOINT}/${original}`, `out/${copy}`].map((path) => openSafetensors(store, path)),
    );
    expect(theirs.shapes).toEqual(ours.shapes);
    for (const name of ours.shapes.keys()) expect(await theirs.read(name)).toEqual(await ours.read(name));
  }
  expect((await TrainedModel.open(store, "out/model")).recipe.model.experts).toBe(2);
  expect(model.warnings).toEqual([expect.stringContaining("no moving average")]);

  const words = new Int32Array((await store.read("out/data.bin")).buffer);
  expect(words.length).toBe(settings.data.rows * 3 * 16);
  expect(String.fromCharCode(...words.subarray(0, 32))).toBe(TEXT.slice(0, 16) + TEXT.slice(1, 17));
});

test("rows keep their documents' edges and their padding, and are written a batch at a time", async () => {
  const sample = { ids: [5, 0, 7, 8], labels: [5, 0, 7, 8], starts: [0, 2] };
  const samplesAt = (visits) => visits.map(() => sample);
  const rows = { size: 3, batch: async (visits) => collate(samplesAt(visits), 2, 5) };
  const chunks = await Array.fromAsync(encodeRows(rows, { globalBatch: 2, seqLength: 5 }));
  const row = [5, 0, 7, 8, -1, 0, -1, 8, -1, -1, 0, 1, 0, 1, 4];
  expect(chunks.map(({ buffer }) => [...new Int32Array(buffer)])).toEqual([[...row, ...row], row]);
});

test("the batch file has the job's options, and no path reaches it or the script", async () => {
  const { store, model } = await storedRun();
  const out = 'it\'s "$(a)"\n#SBATCH folder';
  const job = { account: "lab-1", partition: "gpu,big", nodes: 4, gpusPerNode: 2, time: "1-12:00:00" };
  await model.export(out, { format, steps: 50, ...job });
  const batch = await readText(store, `${out}/job.sbatch`);
  for (const line of ["account=lab-1", "partition=gpu,big", "nodes=4", "gpus-per-node=2", "time=1-12:00:00"]) {
    expect(batch).toContain(`\n#SBATCH --${line}\n`);
  }
  expect(batch).toContain("--nproc-per-node 2");
  expect(batch).not.toContain("$(a)");
  const script = readFileSync(new URL("../../src/train/torchrun/train.py", import.meta.url), "utf8");
  expect(await readText(store, `${out}/train.py`)).toBe(script);
  expect((await readJson(store, `${out}/settings.json`)).trainer.steps).toBe(50);
});

test("text that Slurm or a shell would act on is refused", async () => {
  const { store, model } = await storedRun();
  const texts = ["1\n#SBATCH --nodes=9", "1\n#", "1 --nodes=9", "$(id)", "`id`", '1"', "1'", "1;id", "1\r2", "-1", ""];
  for (const option of ["account", "partition", "time", "nodes", "gpusPerNode", "steps"]) {
    for (const text of texts) {
      await expect(model.export("out", { format, [option]: text })).rejects.toThrow(`The option ${option} is`);
    }
  }
  await expect(model.export("out", { format, account: "lab\n" })).rejects.toThrow("The option account is");
  await expect(model.export("out", { nodes: 2 })).rejects.toThrow("no bearing on the format hf");
  expect(await store.stat("out")).toBeUndefined();
});

test("what cannot go on is refused before anything is written", async () => {
  const { store, model } = await storedRun();
  const refuses = async (exporting, message) => {
    await expect(exporting).rejects.toThrow(message);
    expect(await store.stat("out")).toBeUndefined();
  };
  await refuses(model.export("out", { format, steps: 2 }), "Give --steps a total above 2");
  await model.export("hf");
  await refuses((await TrainedModel.open(store, "hf")).export("out", { format }), "no optimizer state");

  const source = await openSource(store, RUN);
  for (const [fields, message] of [
    [{ type: "dit" }, "has model.type=dit, and only Llama, Mixtral and Qwen3"],
    [{ type: "llama", norm: "layernorm" }, "RMSNorm only"],
  ]) {
    const recipe = resolveRecipe({ model: fields });
    await refuses(exportSource(store, { ...source, recipe }, "out", { format }, {}), message);
  }

  await store.append("text.txt", Uint8Array.of(33));
  await refuses(model.export("out", { format }), "text.txt is not the data");
  await store.remove("text.txt");
  await refuses(model.export("out", { format }), "needs the data");
  await store.remove(`${CHECKPOINT}/optimizer.safetensors`);
  const reopened = await TrainedModel.open(store, RUN);
  await refuses(reopened.export("out", { format }), "without its optimizer state");
});

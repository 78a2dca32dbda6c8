// Every command with a plugin, and a plugin's weights under the other layouts.
import { cpSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { expect, test } from "vitest";
import { FolderStore } from "../../src/io/store/folder-store.ts";
import { openSafetensors } from "../../src/io/tensors/safetensors.ts";
import { runCli } from "../support/cli.ts";
import { expectSameLosses, jsonOf, lossesOf, SMALL, studentFolder } from "./support.ts";

const folder = studentFolder();
for (const name of ["gained.js", "uneven.js"])
  cpSync(fileURLToPath(new URL(name, import.meta.url)), join(folder, name));
const withSnake = (line: string) => jsonOf(folder, `${line} --plugin snake.ts`);

test("a plugin's model resumes, evaluates, generates, plans, and goes out and in again", async () => {
  const train = `train mini-snake ${SMALL} model.frequency=2`;
  const { parameters } = await withSnake(`${train} trainer.steps=4 --out whole`);
  await withSnake(`${train} trainer.steps=2 --out halves`);
  await withSnake("train trainer.steps=4 parallel.tp=2 --out halves");
  expectSameLosses(lossesOf(folder, "halves"), lossesOf(folder, "whole"));
  expect(await withSnake("plan whole/recipe.json")).toMatchObject({ parameters });

  const withoutPlugin = await runCli(folder, ["eval", "whole"]);
  expect(withoutPlugin).toMatchObject({ code: 2, stderr: expect.stringContaining("give --plugin FILE") });
  const asTorchrun = await runCli(folder, "export whole --format torchrun --out job --plugin snake.ts".split(" "));
  expect(asTorchrun).toMatchObject({ code: 2, stderr: expect.stringContaining("only Llama, Mixtral and Qwen3") });

  await withSnake("export whole --out exported");
  writeFileSync(join(folder, "text.txt"), "Call me Ishmael. ".repeat(20));
  const { loss } = await withSnake("eval whole data.path=text.txt");
  expect((await withSnake("eval exported data.path=text.txt")).loss).toBeCloseTo(loss, 5);
  const generate = async (source: string) => (await withSnake(`generate ${source} --prompt The --tokens 8`)).text;
  expect(await generate("exported")).toEqual(await generate("whole"));
  await withSnake(
    "train mini-snake model.from=exported lora.rank=2 data.seqLength=16 trainer.steps=1 trainer.evalBatches=1 --out tuned",
  );

  const unplugged = await runCli(folder, ["eval", "exported"]);
  expect(unplugged).toMatchObject({ code: 2, stderr: expect.stringContaining("give --plugin FILE") });
});

test("an op's weight learns alike on one rank and cut four ways", async () => {
  const train = `train mini-llama model.type=gained model.kvHeads=4 ${SMALL} trainer.steps=4 --plugin gained.js`;
  await jsonOf(folder, `${train} --out plain`);
  const cuts = "parallel.tp=2 parallel.sp=true parallel.dp=2 parallel.shard=full trainer.recompute=true";
  await jsonOf(folder, `${train} ${cuts} --out cut`);
  expectSameLosses(lossesOf(folder, "cut"), lossesOf(folder, "plain"));
  const [plain, cut] = await Promise.all(
    ["plain", "cut"].map(async (run) => {
      const file = await openSafetensors(new FolderStore(folder), `${run}/checkpoints/step-4/model.safetensors`);
      return [...(await file.read("model.layers.0.gain.weight"))];
    }),
  );
  expect(plain).not.toContain(1);
  expect(cut).toEqual(plain.map((value) => expect.closeTo(value, 3)));
});

test("tile parameters make variants that pass every check, grouped ones too", async () => {
  const { checks } = await jsonOf(folder, "doctor --filter own-tile --plugin gained.js");
  expect(checks.length).toBe(2 * 6);
});

test("the tuner leaves a wrong variant out, and ranks use a pinned one only while it is loaded", async () => {
  const example = readFileSync(join(folder, "dot-matmul.ts"), "utf8");
  writeFileSync(join(folder, "wrong.ts"), example.replace("trim(sums,", "trim(0.5 * sums,"));
  const tuned = await runCli(folder, "bench --quick --tune --filter dot-products --plugin wrong.ts".split(" "));
  expect(tuned).toMatchObject({ code: 1, stderr: expect.stringContaining("dot-products is left out") });

  const path = join(folder, "shardlab/tuning.json");
  expect(readFileSync(path, "utf8")).not.toContain("dot-products");
  writeFileSync(path, readFileSync(path, "utf8").replace('"loads"', '"matmul": "dot-products", "loads"'));
  const train = `train mini-llama ${SMALL} trainer.steps=1`;
  const { loss } = await jsonOf(folder, train);
  expect((await jsonOf(folder, `${train} --plugin dot-matmul.ts`)).loss).toBeCloseTo(loss, 4);
  // The wrong variant has the same name, and shows that the pin is in use.
  expect((await jsonOf(folder, `${train} --plugin wrong.ts`)).loss).not.toBeCloseTo(loss, 4);
});

test("WGSL that does not compile ends a run with the kernel's name", async () => {
  writeFileSync(join(folder, "typo.ts"), readFileSync(join(folder, "snake.ts"), "utf8").replace("= sin(", "= sine("));
  const outcome = await runCli(folder, `train mini-snake ${SMALL} --plugin typo.ts`.split(" "));
  expect(outcome).toMatchObject({ code: 1, stderr: expect.stringMatching(/the kernel snake[\s\S]*sine/) });
});

test("a plan counts every layer of a deep model whose layers differ", async () => {
  const flopsAt = async (layers: number) => {
    const plan = `plan mini-llama model.type=uneven model.layers=${layers} parallel.pp=2 --hardware h100`;
    return (await jsonOf(folder, `${plan} --plugin uneven.js`)).modelFlopsPerStep;
  };
  const [few, more, deep] = [await flopsAt(2), await flopsAt(4), await flopsAt(14)];
  expect(deep).toBe(few + 6 * (more - few));
});

test("a plugin's field belongs to its weights, whatever another family means by that name", async () => {
  const train = `train mini-llama ${SMALL} trainer.steps=1 --plugin uneven.js`;
  await jsonOf(folder, `${train} model.type=sized --out sized`);
  const outcome = await runCli(folder, `${train} model.from=sized model.sampleSize=16`.split(" "));
  expect(outcome).toMatchObject({ code: 2, stderr: expect.stringContaining("the model to load has 8") });
});

test.each([
  ["looped parallel.pp=2", 2, /stages 0 and 1 both use the weight model\.layers\.0\./],
  ["columns", 2, /splits up_proj by "column"/],
  ["throws", 1, /at uneven\.js, line \d+/],
])("a plugin's fault is named: %s", async (words, code, message) => {
  const outcome = await runCli(folder, `train mini-llama ${SMALL} model.type=${words} --plugin uneven.js`.split(" "));
  expect(outcome).toMatchObject({ code, stderr: expect.stringMatching(message) });
});

// A user's script for Node, which package.test.ts copies into the installed project. It prints what it finds as JSON.
import { writeFileSync } from "node:fs";
import { FolderStore, loadPlugin, previewData, TrainedModel, Trainer, withHub } from "shardlab";
import { miniSnake } from "./examples/snake.ts";

const store = new FolderStore(".");
const overrides = {
  "model.layers": 2,
  "model.hidden": 16,
  "model.ffn": 16,
  "data.seqLength": 8,
  "data.globalBatch": 2,
  "parallel.pp": 2,
  "trainer.steps": 2,
  "trainer.evalBatches": 1,
};
const open = (out) => Trainer.open(miniSnake, { overrides, store, out, quickStart: true });
const messageOf = (failing) => failing.then(String, (error) => error.message);

let threads = 0;
process.on("worker", () => threads++);

async function train(out, steps) {
  const [trainer, losses] = [await open(out), []];
  await trainer.run({ steps, onStep: ({ loss }) => void losses.push(loss) });
  const refusal = await messageOf(open(out));
  await trainer.close();
  return { losses, refusal, threads };
}

// The first step is taken in this thread, on the default corpus, and the second in worker threads, from the checkpoint.
const inline = await train("node-run", 1);
await loadPlugin(new URL("./examples/snake.ts", import.meta.url));
const inWorkers = await train("node-run");
const text = await (await TrainedModel.open(store, "node-run", { quickStart: true })).generate("The ", { tokens: 2 });

writeFileSync("node-pairs.csv", "prompt;completion\nCall me; Ishmael\n");
const csv = { "data.path": "node-pairs.csv", "data.tokenizer": "node-run/checkpoints/step-2" };
const { columns, refusal } = await previewData(miniSnake, { overrides: csv, store });

const hub = withHub(store, { cache: new FolderStore("node-cache"), hub: { endpoint: process.argv[2] } });
const downloaded = new TextDecoder().decode(await hub.read("hf://org/name/notes.txt"));

console.log(JSON.stringify({ inline, inWorkers, text, csv: { columns, refusal }, downloaded }));

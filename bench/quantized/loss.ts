// What quantizing SmolLM2-135M-Instruct costs in loss, and how much of it a short fine-tune wins back. It trains
// llama-lora on a text for a few steps with each base, and prints the held-out loss before and after.
//   deno run -A bench/quantized/loss.ts TEXT_FILE [key=value ...]
import { absolutePath, store } from "../../src/cli/host.ts";
import { recipes, Trainer } from "../../src/index.ts";
import { workersGone } from "../../src/train/cluster/workers.ts";

const [path, ...words] = Deno.args;
if (!path) throw new Error("Give the path of a text file to train on.");
const SHORT_RUN = { "data.seqLength": 128, "data.globalBatch": 1, "trainer.steps": 8, "trainer.evalBatches": 6 };
const given = Object.fromEntries(words.map((word) => word.split("=")));

for (const base of given["lora.base"] ? [given["lora.base"]] : ["same", "int8", "nf4"]) {
  const overrides = { ...SHORT_RUN, "data.path": absolutePath(path), ...given, "lora.base": base };
  const trainer = await Trainer.open(recipes["llama-lora"].recipe, { store, overrides });
  const before = await trainer.evaluate();
  const losses: (number | undefined)[] = [];
  await trainer.run({ onStep: ({ valLoss }) => void losses.push(valLoss) });
  console.log(`${base}: ${before?.loss.toFixed(3)} before, and ${losses.at(-1)?.toFixed(3)} after`);
  await trainer.close();
}
await workersGone();

// Trains shakespeare-speedrun on three seeds, and then with each of its choices undone, and prints the losses.
//   deno run -A bench/quality/speedrun.ts input.txt
import process from "node:process";
import { FolderStore, recipes, Trainer } from "../../src/index.ts";

const ROWS: Record<string, Record<string, unknown>> = {
  "seed 101": {},
  "seed 102": { "trainer.seed": 102 },
  "seed 103": { "trainer.seed": 103 },
  "AdamW, not Muon": { "optim.name": "adamw", "optim.lr": 2e-3, "optim.warmupSteps": 30 },
  "no decay": { "optim.schedule": "constant" },
  "12 sequences a step": { "data.globalBatch": 12, "trainer.steps": 200 },
  "embeddings as small as the rest": { "model.embeddingStd": 0.02 },
  "no QK-norm": { "model.qkNorm": false },
  "no zeroed projections": { "model.zeroInit": false },
  "no window, and RoPE's usual base": { "model.slidingWindow": 0, "model.ropeTheta": 10_000 },
};

const [path] = process.argv.slice(2);
if (!path) throw new Error("Give the path of Tiny Shakespeare.");
for (const [name, changes] of Object.entries(ROWS)) {
  const overrides = { "data.path": path, "trainer.seed": 101, ...changes };
  const trainer = await Trainer.open(recipes["shakespeare-speedrun"].recipe, {
    overrides,
    store: new FolderStore("."),
  });
  await trainer.run({
    onStep: ({ valLoss }) => (valLoss === undefined ? undefined : console.log(`| ${name} | ${valLoss.toFixed(3)} |`)),
  });
  await trainer.close();
}

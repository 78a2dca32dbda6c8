// Trains shakespeare-speedrun on three seeds, and then with each of its choices undone, and prints the losses.
//   deno run -A bench/quality/speedrun.ts input.txt
import process from "node:process";
import { FolderStore, recipes, Trainer } from "../../src/index.ts";

const ROWS: Record<string, Record<string, unknown>> = {
  "seed 1": {},
  "seed 2": { "trainer.seed": 2 },
  "seed 3": { "trainer.seed": 3 },
  "AdamW, not Muon": { "optim.name": "adamw", "optim.lr": 2e-3, "optim.warmupSteps": 30 },
  "no decay": { "optim.schedule": "constant" },
  "12 sequences a step": { "data.globalBatch": 12, "trainer.steps": 200 },
  "embeddings as small as the rest": { "model.embeddingStd": 0.02 },
  "no QK-norm": { "model.qkNorm": false },
  "no zeroed projections": { "model.zeroInit": false },
  "RoPE's usual base": { "model.ropeTheta": 10_000 },
};

const [path] = process.argv.slice(2);
if (!path) throw new Error("Give the path of Tiny Shakespeare.");
for (const [name, changes] of Object.entries(ROWS)) {
  const overrides = { "data.path": path, "trainer.seed": 1, ...changes };
  const trainer = await Trainer.open(recipes["shakespeare-speedrun"].recipe, {
    overrides,
    store: new FolderStore("."),
  });
  await trainer.run({
    onStep: ({ valLoss }) => (valLoss === undefined ? undefined : console.log(`| ${name} | ${valLoss.toFixed(3)} |`)),
  });
  await trainer.close();
}

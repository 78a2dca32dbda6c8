/** The experiments of the chapters on optimizers, diffusion and LoRA. The chapters, in docs/course/, derive each formula. */
import { type Clip, MemoryStore } from "../../../src/index.ts";
import { range, sum } from "../../components/format.ts";
import { type Finding, figure } from "./finding.ts";
import { type Probe, train } from "./probe.ts";
import { h, kvWidth, L, LAYER_MATRICES, N } from "./sizes.ts";

export async function* optimizers(probe: Probe): AsyncGenerator<Finding> {
  const M = L * LAYER_MATRICES;
  const cases = [
    { label: "AdamW", name: "adamw", state: ["8 N", 8 * N] },
    { label: "Muon", name: "muon", state: ["4 M + 8 (N − M)", 4 * M + 8 * (N - M)] },
  ] as const;
  for (const { label, name, state } of cases) {
    const fields = { "optim.name": name, "optim.warmupSteps": 5, "data.globalBatch": 4, "trainer.steps": 40 };
    const run = await probe.withRun(fields, "mini-llama", async (trainer) => ({
      memory: trainer.ranks[0].memory,
      losses: (await train(trainer)).map(({ loss }) => loss),
    }));
    const { memory } = run ?? (await probe.trace(fields)).stages[0];
    yield figure(`${label}: optimizer state`, "bytes", memory.optimizer, [...state]);
    yield figure(`${label}: mean loss of the last 10 steps`, "decimal", run && sum(run.losses.slice(-10)) / 10);
    if (run) yield { kind: "curve", label, losses: run.losses };
  }
}

/** A DiT that is small enough to learn colours, though not yet outlines, in about a minute on a CPU. */
const TINY_DIT = {
  "model.layers": 2,
  "model.hidden": 32,
  "model.heads": 2,
  "model.ffn": 64,
  "optim.ema": 0,
  "optim.warmupSteps": 5,
  "trainer.steps": 100,
};
const PICTURES = 16;

export async function* diffusion(probe: Probe): AsyncGenerator<Finding> {
  const run = await probe.withRun(TINY_DIT, "mini-flow", async (trainer) => {
    const losses = (await train(trainer)).map(({ loss }) => loss);
    const draw = (prompt: string, guidance: number): Promise<Clip[]> =>
      trainer.sample(
        range(PICTURES).map(() => prompt),
        { guidance, steps: 6 },
      );
    return {
      losses,
      unprompted: await draw("", 0),
      prompted: await draw("blue square", 0),
      guided: await draw("blue square", 1.5),
    };
  });
  yield figure("Loss at step 1", "decimal", run?.losses[0]);
  yield figure("Loss at step 100", "decimal", run?.losses.at(-1));
  const cases = [
    { label: "No prompt", clips: run?.unprompted, blue: ["1 colour of 4", 1 / 4] },
    { label: "“blue square”", clips: run?.prompted, blue: ["all", 1] },
    { label: "“blue square”, guided", clips: run?.guided, blue: ["all", 1] },
  ] as const;
  for (const { label, clips, blue } of cases) {
    yield figure(`${label}: blue pictures`, "percent", clips && clips.filter(isBlue).length / PICTURES, [...blue]);
    if (clips) yield { kind: "pictures", label, clips };
  }
}

/** Whether the picture has more blue in it than either red or green. */
function isBlue({ values }: Clip): boolean {
  const [red, green, blue] = range(3).map((channel) => sum([...values].filter((_, index) => index % 3 === channel)));
  return blue > Math.max(red, green);
}

export async function* lora(probe: Probe): AsyncGenerator<Finding> {
  const r = 4;
  const T = L * r * (2 * (h + h) + 2 * (h + kvWidth));
  const { trainableParameters, stages } = await probe.trace({ "lora.rank": r });
  yield figure("Trained parameters, T", "count", trainableParameters, ["Σ r (inputs + outputs)", T]);

  // The base is a model that has had a few steps. The adapter goes on from there, on the same text.
  const [store, brief] = [new MemoryStore(), { "optim.warmupSteps": 2, "optim.lr": 2e-3, "trainer.steps": 10 }];
  const base = await probe.withRun(brief, "mini-llama", async (trainer) => (await train(trainer)).at(-1)?.valLoss, {
    store,
    out: "base",
  });
  const fields = { ...brief, "model.from": "base", "lora.rank": r };
  const adapted = await probe.withRun(
    fields,
    "mini-llama",
    async (trainer) => ({
      memory: trainer.ranks[0].memory,
      before: (await trainer.evaluate())?.loss,
      after: (await train(trainer)).at(-1)?.valLoss,
    }),
    { store },
  );
  const { weights, gradients, optimizer } = (adapted ?? stages[0]).memory;
  yield figure("Model state", "bytes", weights + gradients + optimizer, ["4 N + 16 T", 4 * N + 16 * T]);
  yield figure("Validation loss of the base", "decimal", base);
  yield figure("With a new adapter", "decimal", adapted?.before, base === undefined ? undefined : ["the base's", base]);
  yield figure("After 10 steps of the adapter", "decimal", adapted?.after);
}

// What is timed in both trees, each through its own public API and by the same clock.
import { hostOptions } from "../../src/cli/host.ts";
import type { RecipeInput } from "../../src/index.ts";
import type { Tree } from "./trees.ts";

export interface Contender {
  /** The milliseconds of one step or of one token. */
  sampleMs(): Promise<number>;
  close(): Promise<void>;
}

export interface Measure {
  name: string;
  unit: "ms a step" | "tokens/s";
  rounds: number;
  open(tree: Tree, model: string): Promise<Contender>;
}

const SMOLLM2_SHAPE: RecipeInput = {
  model: {
    type: "llama",
    layers: 30,
    hidden: 576,
    heads: 9,
    kvHeads: 3,
    ffn: 1536,
    vocab: 49_152,
    tieEmbeddings: true,
  },
  data: { seqLength: 128, globalBatch: 1 },
  trainer: { precision: "f32" },
};
/** The run never reaches its end, so that no validation falls into a sample. */
const STEPS_ONLY = { "data.path": "builtin:mock", "trainer.steps": 100_000, "trainer.evalEvery": 0 };

const PROMPT = "Here is a long story about a lighthouse keeper. Once upon a time,";
const NEW_TOKENS = 40;
/** The first few tokens may wait for kernels to compile. */
const WARM_UP_TOKENS = 4;
/** Tokens that arrive this close together came back from the GPU in one readback. */
const SAME_READBACK_MS = 0.5;

export const MEASURES: readonly Measure[] = [
  {
    name: "llama-shakespeare",
    unit: "ms a step",
    rounds: 5,
    open: (tree) => training(tree, tree.recipes["llama-shakespeare"].recipe, 8),
  },
  { name: "smollm2-step", unit: "ms a step", rounds: 3, open: (tree) => training(tree, SMOLLM2_SHAPE, 1) },
  { name: "smollm2-decoding", unit: "tokens/s", rounds: 3, open: decoding },
];

async function training(tree: Tree, recipe: RecipeInput, steps: number): Promise<Contender> {
  const trainer = await tree.Trainer.open(recipe, { overrides: STEPS_ONLY });
  await trainer.run({ steps: 1 }); // This one compiles the kernels.
  return {
    async sampleMs() {
      const start = performance.now();
      await trainer.run({ steps });
      return (performance.now() - start) / steps;
    },
    close: () => trainer.close(),
  };
}

/** Each piece of text counts as one token, which holds for English. */
async function decoding(tree: Tree, source: string): Promise<Contender> {
  const { cache, hub } = hostOptions(); // Downloads go where the command keeps its own.
  const model = await tree.TrainedModel.open(new tree.FolderStore(Deno.cwd()), source, { cache, hub });
  return {
    async sampleMs() {
      const arrivals: number[] = [];
      const onText = (): void => void arrivals.push(performance.now());
      await model.generate(PROMPT, { tokens: NEW_TOKENS, topP: 0.9, raw: true, onText });
      // The clock starts at the end of a readback, so that no token is counted whose work was done before it.
      const first = arrivals.findIndex(
        (time, index) => index >= WARM_UP_TOKENS && arrivals[index + 1] - time > SAME_READBACK_MS,
      );
      if (first < 0) throw new Error(`The model wrote ${arrivals.length} tokens, in too few readbacks to be timed.`);
      const last = arrivals.length - 1;
      return (arrivals[last] - arrivals[first]) / (last - first);
    },
    close: async () => {},
  };
}

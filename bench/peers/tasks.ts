/** What is timed, with the inputs that every contender gets. */
import { type CollatedTokens, collate } from "../../src/data/batch.ts";
import { normals, randomKey, uniformAt } from "../../src/data/random.ts";
import type { Layout } from "../../src/kernels/matmul/spec.ts";
import { recipes } from "../../src/recipes/recipes.ts";
import { weightSpecs } from "../../src/train/blocks.ts";
import { initialWeights } from "../../src/train/checkpoint/whole-tensors.ts";
import type { Recipe, RecipeInput } from "../../src/train/recipe/fields.ts";
import { resolveRecipe } from "../../src/train/recipe/recipe.ts";
import { range } from "../../src/util/math.ts";

export const SUITES = ["steps", "classifier", "matmul", "attention"] as const;
export type Suite = (typeof SUITES)[number];

export interface HostTensor {
  shape: number[];
  values: Float32Array;
}

/** Its results are `loss` and each weight's gradient, by Hugging Face's names. */
export interface StepTask {
  suite: "steps";
  title: string;
  recipe: Recipe;
  batch: CollatedTokens;
  inputs: Record<string, HostTensor>;
}

/** Its result is `c`. */
export interface MatmulTask {
  suite: "matmul";
  title: string;
  spec: { layout: Layout; m: number; n: number; k: number };
  inputs: Record<"a" | "b", HostTensor>;
}

/** Its results are `out`, `dQ`, `dK` and `dV`. Like the inputs, they are [length, heads, headDim]. */
export interface AttentionTask {
  suite: "attention";
  title: string;
  inputs: Record<"q" | "k" | "v" | "dOut", HostTensor>;
}

/** The MLP of examples/fashion-mnist.ts. Its results are `loss` and each weight's gradient. */
export interface ClassifierTask {
  suite: "classifier";
  title: string;
  pixels: HostTensor;
  labels: Int32Array;
  inputs: Record<`${"hidden" | "output"}.${"weight" | "bias"}`, HostTensor>;
}

export type Task = StepTask | ClassifierTask | MatmulTask | AttentionTask;

interface StepSize {
  model: Record<string, string | number | boolean>;
  data: { globalBatch: number; seqLength: number };
}

const LLAMA = { type: "llama" };

const MIXTRAL = { type: "mixtral", experts: 4, topK: 2 };
const UNEVEN = { layers: 3, hidden: 60, heads: 3, vocab: 250 };
const TINY = { layers: 1, hidden: 8, heads: 2, ffn: 12, vocab: 20 };

const STEP_SIZES: StepSize[] = [
  { model: { ...LLAMA, layers: 2, hidden: 64, heads: 4, ffn: 128 }, data: { globalBatch: 8, seqLength: 64 } },
  { model: { ...LLAMA, ...UNEVEN, ffn: 172 }, data: { globalBatch: 10, seqLength: 50 } },
  recipes["llama-shakespeare"].recipe,
  { model: { ...MIXTRAL, layers: 2, hidden: 64, heads: 4, ffn: 64 }, data: { globalBatch: 8, seqLength: 64 } },
  { model: { ...MIXTRAL, ...UNEVEN, ffn: 52, experts: 6, topK: 3 }, data: { globalBatch: 7, seqLength: 50 } },
  recipes["mini-mixtral"].recipe,
];

const SMOKE_STEP_SIZES: StepSize[] = [
  { model: { ...LLAMA, ...TINY, tieEmbeddings: true }, data: { globalBatch: 2, seqLength: 6 } },
  { model: { ...MIXTRAL, ...TINY, kvHeads: 1, experts: 6, topK: 3 }, data: { globalBatch: 2, seqLength: 6 } },
];

export async function tasksOf(suite: Suite, smoke: boolean): Promise<Task[]> {
  if (suite === "steps") return await Promise.all((smoke ? SMOKE_STEP_SIZES : STEP_SIZES).map(stepTask));
  if (suite === "classifier") return [smoke ? classifierTask(8, 12, 8) : classifierTask(128, 784, 256)];
  if (suite === "matmul") return smoke ? linearLayer(24, 16, 20) : linearLayer(768, 128, 352);
  return [smoke ? attentionTask(16, 2, 4) : attentionTask(1024, 2, 32)];
}

async function stepTask({ model, data: { globalBatch, seqLength } }: StepSize): Promise<StepTask> {
  // The peers have no balance loss. At a weight of zero, the gradients can be compared.
  const base = { model: { ...model, ...("experts" in model && { auxLoss: 0 }) }, data: { globalBatch, seqLength } };
  const recipe = resolveRecipe(base as RecipeInput, { "data.path": "random tokens" });
  const vocab = Number(recipe.model.vocab);
  const samples = range(globalBatch).map((row) => {
    const ids = range(seqLength + 1).map((at) => Math.floor(uniformAt(randomKey(0, row), at) * vocab));
    return { ids, labels: ids };
  });
  const specs = weightSpecs(recipe.model);
  const source = initialWeights(specs, 0);
  const inputs: StepTask["inputs"] = {};
  for (const { name, shape } of specs) inputs[name] = { shape: [...shape], values: await source.read(name) };

  const family = model.experts ? `Mixtral, ${model.topK} of ${model.experts} experts` : "Llama";
  const title = `${family}, ${model.layers} × ${model.hidden}, ffn ${model.ffn}, ${globalBatch} × ${seqLength} tokens`;
  return { suite: "steps", title, recipe, batch: collate(samples, globalBatch, seqLength), inputs };
}

function classifierTask(batch: number, features: number, units: number): ClassifierTask {
  const classes = 10;
  const small = ({ shape, values }: HostTensor): HostTensor => ({ shape, values: values.map((value) => value / 32) });
  return {
    suite: "classifier",
    title: `Classifier, ${features} → ${units} → ${classes}, ${batch} samples`,
    pixels: random("pixels", batch, features),
    labels: Int32Array.from(range(batch), (sample) => sample % classes),
    inputs: {
      "hidden.weight": small(random("hidden", units, features)),
      "hidden.bias": small(random("hidden bias", units)),
      "output.weight": small(random("output", classes, units)),
      "output.bias": small(random("output bias", classes)),
    },
  };
}

/** The layer's forward pass, its input's gradient and its weight's gradient. */
function linearLayer(rows: number, from: number, to: number): MatmulTask[] {
  const [x, weight, dY] = [random("x", rows, from), random("weight", to, from), random("dY", rows, to)];
  const task = (spec: MatmulTask["spec"], a: HostTensor, b: HostTensor): MatmulTask => ({
    suite: "matmul",
    title: `Matmul ${spec.layout}, ${rows} rows, ${from} → ${to}`,
    spec,
    inputs: { a, b },
  });
  return [
    task({ layout: "nt", m: rows, n: to, k: from }, x, weight),
    task({ layout: "nn", m: rows, n: from, k: to }, dY, weight),
    task({ layout: "tn", m: to, n: from, k: rows }, dY, x),
  ];
}

function attentionTask(length: number, heads: number, headDim: number): AttentionTask {
  const [q, k, v, dOut] = ["q", "k", "v", "dOut"].map((name) => random(name, length, heads, headDim));
  const title = `Causal attention, forward and backward, ${length} tokens, ${heads} heads of ${headDim}`;
  return { suite: "attention", title, inputs: { q, k, v, dOut } };
}

function random(name: string, ...shape: number[]): HostTensor {
  const size = shape.reduce((product, extent) => product * extent);
  return { shape, values: normals(randomKey(0, name), size) };
}

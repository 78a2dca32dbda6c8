// The layout never changes the mathematics. The one-rank run is itself checked against transformers.
import { expect, test, vi } from "vitest";
import { countWorkers } from "../../src/parallel/layout.ts";
import { resolveRecipe } from "../../src/train/recipe.ts";
import { scatter } from "../../src/train/whole-tensors.ts";
import { relativeError, worstGradientError } from "../support/numbers.ts";
import { pairwise } from "../support/pairwise.ts";
import { withProbe } from "../support/probe.ts";
import { reuseWorkers } from "../support/reuse-workers.ts";
import { layout, MODELS, raggedStore } from "../support/sharded.ts";

const TOLERANCE = 1e-5;

// Ranks spend much of their time waiting for readbacks, so two layouts fit side by side.
vi.setConfig({ maxConcurrency: 2 });
reuseWorkers();

/** Five layers fill three or four chunks of a pipeline unevenly. Elsewhere three do: a first, a middle and a last. */
const withDepth = (words: string) => `${words} layers=${/pp=3|virtualStages/.test(words) ? 5 : 3}`;

function overridesOf(words: string) {
  const [family, ...rest] = words.split(" ");
  return { ...MODELS[family], ...layout(rest.join(" ")) };
}

/** The raw gradients; then two clipped updates, whose second loss and norm show that the first was right. */
function measure(words: string) {
  const probe = async ({ cluster, batch, read }) => {
    await cluster.steps((rank) => rank.gradients(batch));
    const gradients = await read("gradients");
    await scatter(cluster, "gradients", { read: async (name) => new Float32Array(gradients.get(name).length) });
    const steps = await cluster.steps((rank) => rank.train(Array(2).fill({ batch, lr: 0.01 })));
    const [validation] = await cluster.steps((rank) => rank.evaluate([batch]));
    const figures = steps.flatMap(({ totals }) => [totals.loss[0], totals.verdict[0], totals.balance?.[0] ?? 1]);
    return { gradients, figures: [...figures, validation.totals.loss[0]], clipFactor: steps[0].totals.verdict[2] };
  };
  return withProbe(overridesOf(words), probe, { store: raggedStore() });
}

const references = new Map();

async function expectOneRankResults(words: string) {
  const model = words
    .split(" ")
    .filter((word) => /llama|mixtral|tieEmbeddings|layers|globalBatch/.test(word))
    .join(" ");
  if (!references.has(model)) references.set(model, measure(model));
  const [expected, actual] = [await references.get(model), await measure(words)];
  const errors = {
    gradients: worstGradientError(actual.gradients, expected.gradients),
    figures: Math.max(...actual.figures.map((figure, index) => relativeError([figure], [expected.figures[index]]))),
  };
  if (process.env.SHARDLAB_DEBUG) console.log(words, errors);
  expect(expected.clipFactor).toBeLessThan(0.5);
  expect(errors.gradients).toBeLessThan(TOLERANCE);
  expect(errors.figures).toBeLessThan(TOLERANCE);
}

const ALONE = [
  "tp=3",
  "tp=2 sp",
  "cp=3",
  "pp=3",
  "pp=2 virtualStages=2",
  "dp=2",
  "dp=3 shard=optimizer",
  "dp=2 shard=full",
  "recompute",
];

test.concurrent.each(
  [...ALONE.flatMap((kind) => [`llama ${kind}`, `mixtral ${kind}`]), "mixtral dp=3 ep=3"].map(withDepth),
)("%s", expectOneRankResults);

const FACTORS = [
  ["llama", "mixtral"],
  ["", "tieEmbeddings"],
  ["", "tp=2", "tp=2 sp"],
  ["", "cp=2"],
  ["", "dp=2", "dp=2 ep=2"],
  ["", "shard=optimizer", "shard=full"],
  ["", "pp=2", "pp=2 schedule=gpipe", "pp=2 virtualStages=2"],
  ["", "recompute"],
];

const wordsOf = (choices: string[]) => choices.filter(Boolean).join(" ");

function isWorthRunning(choices: string[]): boolean {
  const words = wordsOf(choices);
  if (words.includes("llama") && words.includes("ep=")) return false;
  const { parallel } = resolveRecipe({}, overridesOf(words));
  return countWorkers(parallel) <= 8 && (parallel.shard === "none" || parallel.dp * parallel.cp > 1);
}

test.concurrent.each([
  // Eight rows give every pipeline here four micro-batches, enough for 1F1B to reuse its slots.
  ...pairwise(FACTORS, isWorthRunning, 1).map((choices) => withDepth(`${wordsOf(choices)} globalBatch=8`)),
  withDepth("mixtral dp=4 ep=2 shard=optimizer"), // Experts that are both split and replicated.
  ...(process.env.SHARDLAB_LAYOUT ? [process.env.SHARDLAB_LAYOUT] : []),
])("%s", expectOneRankResults);

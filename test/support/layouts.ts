// The layout never changes the mathematics. The one-rank run is itself checked against transformers.

import { expect } from "vitest";
import { CLIP_METRIC } from "../../src/graph/metric-accumulator.ts";
import { scatter } from "../../src/train/checkpoint/whole-tensors.ts";
import { relativeError, worstGradientError } from "./numbers.ts";
import { withProbe } from "./probe.ts";
import { layout, MODELS, raggedStore } from "./sharded.ts";

const TOLERANCE = 1e-5;

/** Five layers fill three or four chunks of a pipeline unevenly. Elsewhere three do: a first, a middle and a last. */
export const withDepth = (words: string) => `${words} layers=${/pp=3|virtualStages/.test(words) ? 5 : 3}`;

export function overridesOf(words: string) {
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
    const figures = steps.flatMap(({ totals }) => [totals.loss[0], totals[CLIP_METRIC][0], totals.balance?.[0] ?? 1]);
    return { gradients, figures: [...figures, validation.totals.loss[0]], clipFactor: steps[0].totals[CLIP_METRIC][2] };
  };
  return withProbe(overridesOf(words), probe, { store: raggedStore() });
}

const references = new Map();

export async function expectOneRankResults(words: string) {
  const model = words
    .split(" ")
    .filter((word) => word in MODELS || /tieEmbeddings|layers|globalBatch|freeze|[dD]ropout/.test(word))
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

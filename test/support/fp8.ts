import { flatten } from "../../src/train/recipe/merge.ts";
import { withProbe } from "./probe.ts";
import { storeWithText, TINY } from "./runs.ts";
import { layout } from "./sharded.ts";

export const ALL_FP8 = { "trainer.precision": "fp8", "trainer.fp8ParamGather": true, "trainer.fp8Attention": true };

/** Two updates, and then the gradient of a third step, by when every scale has been set from a peak. */
export function afterTwoSteps(words: string, overrides = {}, lr = 0.01) {
  const probe = async ({ cluster, batch, read }) => {
    await cluster.steps((rank) => rank.train(Array(2).fill({ batch, lr })));
    const [{ totals }] = await cluster.steps((rank) => rank.evaluate([batch]));
    await cluster.steps((rank) => rank.gradients(batch));
    return { valLoss: totals.loss[0], gradients: await read("gradients") };
  };
  const model = { ...flatten(TINY), "model.type": "llama", "data.microBatch": 2, "parallel.transport": "shared" };
  return withProbe({ ...model, ...ALL_FP8, ...layout(words), ...overrides }, probe, { store: storeWithText() });
}

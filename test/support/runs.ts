import { MemoryStore, Trainer } from "../../src/index.ts";

export const TEXT = "It is a way I have of driving off the spleen, and regulating the circulation. ".repeat(40);

/** A Mixtral that takes milliseconds a step. */
export const TINY = {
  model: { type: "mixtral", layers: 2, hidden: 32, heads: 4, kvHeads: 2, ffn: 24 },
  data: { path: "text.txt", seqLength: 16, globalBatch: 4, split: "90,10,0" },
  optim: { lr: 0.01, warmupSteps: 2 },
  trainer: { steps: 8 },
};

export function storeWithText() {
  return new MemoryStore({ "text.txt": TEXT });
}

export function cacheInMemory(text?: string) {
  const cache = {
    text,
    read: async () => cache.text,
    write: async (next) => void Object.assign(cache, { text: next }),
  };
  return cache;
}

/** Trains, and returns each step's metrics. `stopAfter` must be a step at which a burst ends. */
export async function train(options, { base = TINY, stopAfter = 0 } = {}) {
  const trainer = await Trainer.open(base, { store: storeWithText(), ...options });
  const controller = new AbortController();
  const steps = [];
  const onStep = (metrics) => {
    steps.push(metrics);
    if (metrics.step === stopAfter) controller.abort();
  };
  await trainer.run({ signal: controller.signal, onStep }).finally(() => trainer.close());
  return steps;
}

export async function readMetrics(store, run: string) {
  const text = new TextDecoder().decode(await store.read(`${run}/metrics.jsonl`));
  return text
    .trimEnd()
    .split("\n")
    .map((line) => JSON.parse(line));
}

import { randomKey, uniformAt } from "../../src/data/random.ts";
import { MemoryStore } from "../../src/index.ts";
import { range } from "../../src/kernels/kernel.ts";

/** Two and three ranks of any kind divide it; its layers, feed-forward width and vocabulary divide evenly by neither. */
const COMMON = {
  "model.layers": 5,
  "model.hidden": 20,
  "model.heads": 12,
  "model.kvHeads": 6,
  "model.headDim": 4,
  "model.ffn": 23,
  "model.vocab": 61,
  "model.initStd": 0.15,
  "data.path": "rows.jsonl",
  "data.seqLength": 24,
  "data.globalBatch": 12,
  "data.split": "80,20,0",
  "optim.lr": 0.01,
  "optim.schedule": "constant",
  "optim.eps": 1e-4,
  "optim.clip": 0.1,
};

export const MODELS = {
  llama: { ...COMMON, "model.type": "llama" },
  mixtral: { ...COMMON, "model.type": "mixtral", "model.experts": 6, "model.auxLoss": 0.1 },
};

/** Rows of every length, with gaps in their targets. */
export function raggedStore() {
  const rows = range(40).map((row) => {
    const draw = (index, limit) => Math.floor(uniformAt(randomKey(7, row), index) * limit);
    const ids = range(2 + draw(99, 24)).map((at) => draw(at, 61));
    return JSON.stringify({
      input_ids: ids,
      labels: ids.map((id, at) => (row === 3 || draw(50 + at, 4) === 0 ? -100 : id)),
    });
  });
  return new MemoryStore({ "rows.jsonl": rows.join("\n") });
}

const SECTION_OF = {
  recompute: "trainer",
  microBatch: "data",
  globalBatch: "data",
  tieEmbeddings: "model",
  layers: "model",
};

/** "tp=2 sp recompute" as overrides. */
export function layout(words: string) {
  const entries = words
    .split(" ")
    .filter(Boolean)
    .map((word) => word.split("="));
  return Object.fromEntries(entries.map(([key, value = "true"]) => [`${SECTION_OF[key] ?? "parallel"}.${key}`, value]));
}

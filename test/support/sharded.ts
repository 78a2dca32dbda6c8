import { encode } from "fast-png";
import { randomKey, uniformAt } from "../../src/data/random.ts";
import { MemoryStore } from "../../src/index.ts";
import { range } from "../../src/util/math.ts";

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

const { "model.kvHeads": _kvHeads, "model.initStd": _initStd, ...SIZES } = COMMON;

const IMAGE_ID = 60;

export const MODELS = {
  llama: { ...COMMON, "model.type": "llama" },
  mixtral: { ...COMMON, "model.type": "mixtral", "model.experts": 6, "model.auxLoss": 0.1 },
  bert: { ...SIZES, "model.type": "bert", "model.initStd": 0.15, "model.maxPositions": 25 },
  t5: {
    ...SIZES,
    "model.type": "t5",
    "model.decoderLayers": 2,
    "model.buckets": 8,
    "model.maxDistance": 10,
    "data.path": "pairs.jsonl",
    "data.targetLength": 12,
  },
  "qwen-vl": {
    ...COMMON,
    "model.type": "qwen-vl",
    "model.headDim": 8,
    "model.visionHidden": 16,
    "model.visionFfn": 19,
    "model.patch": 2,
    "model.window": 8,
    "model.imageId": IMAGE_ID,
    "data.tokenizer": "none",
    "data.path": "seen.jsonl",
  },
};

/** Each token of an image is 4 × 4 pixels. */
const IMAGE_SIZES = [
  [4, 4],
  [12, 8],
  [8, 20],
];

/** Rows of every length, with gaps in their targets: plain, as source and target, and with up to two images. */
export function raggedStore() {
  const draw = (row, index, limit) => Math.floor(uniformAt(randomKey(7, row), index) * limit);
  const idsOf = (row, longest, vocab = 61) => range(2 + draw(row, 99, longest)).map((at) => draw(row, at, vocab));
  const gapped = (row, ids) => ids.map((id, at) => (row === 3 || draw(row, 50 + at, 4) === 0 ? -100 : id));
  const jsonl = (rowAt) =>
    range(40)
      .map((row) => JSON.stringify(rowAt(row)))
      .join("\n");
  const pictures = IMAGE_SIZES.map(([width, height], index) => {
    const data = Uint8Array.from(range(3 * width * height), (at) => draw(100 + index, at, 256));
    return [`${index}.png`, encode({ width, height, data, channels: 3 })];
  });
  return new MemoryStore({
    ...Object.fromEntries(pictures),
    "rows.jsonl": jsonl((row) => ({ input_ids: idsOf(row, 24), labels: gapped(row, idsOf(row, 24)) })),
    "pairs.jsonl": jsonl((row) => ({ input_ids: idsOf(row, 22), labels: idsOf(50 + row, 10) })),
    "seen.jsonl": jsonl((row) => {
      const shown = [[1], [], [2, 0], [0, 1]][row % 4];
      const seen = shown.flatMap((image) => [
        image,
        ...Array((IMAGE_SIZES[image][0] * IMAGE_SIZES[image][1]) / 16).fill(IMAGE_ID),
      ]);
      const said = idsOf(row, 9, IMAGE_ID);
      return {
        input_ids: [...seen, ...said],
        labels: [...seen.map(() => -100), ...said],
        images: shown.map((image) => `${image}.png`),
      };
    }),
  });
}

const SECTION_OF = {
  recompute: "trainer",
  microBatch: "data",
  targetLength: "data",
  globalBatch: "data",
  tieEmbeddings: "model",
  layers: "model",
  freeze: "model",
  dropout: "model",
  attentionDropout: "model",
};

/** "tp=2 sp recompute" as overrides. */
export function layout(words: string) {
  const entries = words
    .split(" ")
    .filter(Boolean)
    .map((word) => word.split("="));
  return Object.fromEntries(entries.map(([key, value = "true"]) => [`${SECTION_OF[key] ?? "parallel"}.${key}`, value]));
}

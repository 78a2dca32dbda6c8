// What the two checks against llama.cpp share: awkward texts, our side of a generation, and the report.
import process from "node:process";
import { hostOptions, store } from "../../../src/cli/host.ts";
import { randomKey, uniformAt } from "../../../src/data/random.ts";
import { exportSource } from "../../../src/train/checkpoint/export.ts";
import type { Source } from "../../../src/train/checkpoint/source.ts";
import { scatter } from "../../../src/train/checkpoint/whole-tensors.ts";
import { Cluster } from "../../../src/train/cluster/cluster.ts";
import { deviceFor } from "../../../src/train/cluster/device.ts";
import { onOneRank } from "../../../src/train/recipe/recipe.ts";
import { range } from "../../../src/util/math.ts";

const AWKWARD = [
  "Hello, world! It's what they'LL say; I'Ve 12345 whales.",
  "  two spaces\n\n\ttab \r\nend  ",
  "Crème brûlée, naïve e\u0301 Straße ΟΔΟΣ Ā",
  "白鯨はクジラです。고래 ١٢٣ x²½ Ⅷ ４２",
  "🐋👩‍👩‍👧 🇫🇷 ok",
  "def f(x):\n    return {'a': x[0] ** 2}  # __proto__ <0x80>\n",
  "\ufeffa \ufeff b\u0085\u0085c \u00a0d\u2028 e \ufffd",
  "<s>one</s> two<|endoftext|>three <|im_end|>\n▁four",
  "the other theatre, in the end; 3.14159, $1,000,000 and 2024-01-02",
];

/** The awkward texts, and seeded joins of pieces of them. */
export const TEXTS = [...AWKWARD, ...range(300).map(mixture)];

function mixture(seed: number): string {
  const letters = [...AWKWARD.join("")];
  const below = (limit: number, draw: number): number => Math.floor(limit * uniformAt(randomKey(seed, "text"), draw));
  const pieces = range(8).map((piece) => letters.slice(below(letters.length, piece)).slice(0, below(14, piece + 8)));
  return pieces.flat().join("");
}

export function report(name: string, isRight: boolean, figures: object = {}): void {
  console.log(isRight ? "ok  " : "FAIL", name, JSON.stringify(figures));
  if (!isRight) process.exitCode = 1;
}

export async function compareTokens(name: string, ask, texts: string[], encode: (text: string) => number[]) {
  const differing = [];
  for (const content of texts) {
    const { tokens } = await ask("tokenize", { content, add_special: true });
    if (String(tokens) !== String(encode(content))) differing.push(content);
  }
  const shortest = differing.toSorted((a, b) => a.length - b.length).slice(0, 3);
  report(name, texts.length > 0 && differing.length === 0, { texts: texts.length, differ: differing.length, shortest });
}

/** Exports into a new folder within `work`, and returns that. */
export async function exported(work: string, source: Source, dtype = "f32"): Promise<string> {
  const folder = await Deno.makeTempDir({ dir: work });
  await exportSource(store, source, folder, { format: "gguf", dtype }, {});
  return folder;
}

/** Our model in f32, with any adapter beside its weights and not merged into them. */
export async function withOurs<T>({ recipe, weights }: Source, use: (cluster: Cluster) => Promise<T>): Promise<T> {
  const inF32 = onOneRank({ ...recipe, trainer: { ...recipe.trainer, precision: "f32" } });
  const cluster = await Cluster.open({ ...(await deviceFor(hostOptions())), recipe: inF32, trains: false });
  try {
    await scatter(cluster, "weights", weights);
    return await use(cluster);
  } finally {
    await cluster.close();
  }
}

// Small random models and tokenizers of each kind that GGUF holds, for the tests and for the check against llama.cpp.
import { normals, randomKey } from "../../../src/data/random.ts";
import { byteTokenizer, type Tokenizer } from "../../../src/data/tokenizer.ts";
import { openTokenizer } from "../../../src/data/tokenizers/open.ts";
import { MemoryStore } from "../../../src/index.ts";
import { elementCount } from "../../../src/io/tensors/safetensors-header.ts";
import { weightSpecs } from "../../../src/train/blocks.ts";
import type { Source } from "../../../src/train/checkpoint/source.ts";
import { resolveRecipe } from "../../../src/train/recipe/recipe.ts";
import { fixtures } from "../../support/probe.ts";

const SHAPE = { type: "llama", layers: 2, hidden: 64, heads: 4, kvHeads: 2, ffn: 96, context: 256 };

/** Gains, biases and adapters are random too, so that no weight can be misplaced without changing the result. */
export function randomModel(model: object, tokenizer: Tokenizer = byteTokenizer, lora: object = {}): Source {
  const recipe = resolveRecipe({
    model: { ...SHAPE, vocab: tokenizer.vocab, ...model },
    data: { seqLength: 16 },
    lora,
  });
  const shapes = new Map(weightSpecs(recipe.model, recipe.lora).map(({ name, shape }) => [name, shape]));
  const read = async (name: string) =>
    normals(randomKey(0, name), elementCount(shapes.get(name))).map((x) => Number(/norm/.test(name)) + 0.15 * x);
  return { path: "random", recipe, weights: { path: "random", shapes, read }, tokenizer, warnings: [] };
}

/** One of test/fixtures/tokenizers, after `edit` has changed its tokenizer.json. */
export async function tokenizerLike(name: string, edit = (_definition) => {}, settings: object = {}) {
  const definition = JSON.parse(new TextDecoder().decode(await fixtures.read(`tokenizers/${name}/tokenizer.json`)));
  edit(definition);
  const files = { "t/tokenizer.json": JSON.stringify(definition), "t/tokenizer_config.json": JSON.stringify(settings) };
  return openTokenizer(new MemoryStore(files), "t");
}

function asSmolLm(definition) {
  const pretokenizers = [{ type: "Digits", individual_digits: true }, definition.pre_tokenizer];
  definition.pre_tokenizer = { type: "Sequence", pretokenizers };
}

function withoutNfc(definition) {
  definition.normalizer = null;
}

function asQwen(definition) {
  const { pattern } = definition.pre_tokenizer.pretokenizers[0];
  pattern.Regex = pattern.Regex.replace("{1,3}", "");
  definition.model.ignore_merges = false;
  definition.post_processor = null;
}

/** Transformers converts a SentencePiece model by listing every way to join two tokens into a third. */
function withEveryMerge({ model }) {
  model.merges = Object.keys(model.vocab)
    .filter((token) => !/^<.+>$/.test(token))
    .toSorted((a, b) => model.vocab[a] - model.vocab[b])
    .flatMap((token) => Array.from(token, (_, cut) => [token.slice(0, cut), token.slice(cut)]))
    .filter((pair) => pair.every((half) => Object.hasOwn(model.vocab, half)));
}

export const TOKENIZERS = {
  bytes: async () => byteTokenizer,
  "GPT-2": (settings = {}) => tokenizerLike("gpt2", undefined, settings),
  SmolLM: (settings = {}) => tokenizerLike("gpt2", asSmolLm, settings),
  Qwen: (settings = {}) => tokenizerLike("llama3", asQwen, settings),
  "Llama 3": (settings = {}) => tokenizerLike("llama3", withoutNfc, settings),
  "Llama 2": (settings = {}) => tokenizerLike("llama2", withEveryMerge, settings),
  Mistral: (settings = {}) => tokenizerLike("mistral", withEveryMerge, settings),
};

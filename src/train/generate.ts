import { randomKey, uniformAt } from "../data/random.ts";
import type { Tokenizer } from "../data/tokenizer.ts";
import { streamDecoder } from "../data/tokenizers/stream.ts";
import { InputError } from "../errors.ts";
import { flag, nonNegative, parseOptions, real, whole } from "../fields.ts";
import { isDiffusion } from "../models/registry.ts";
import type { Cluster } from "./cluster.ts";
import type { LayerInspection } from "./inspector.ts";
import type { Recipe } from "./recipe-fields.ts";

export interface GenerateOptions {
  /** The most to add. The default is 200. */
  tokens?: number;
  /** 0 always takes the likeliest token. The default is 0.8. */
  temperature?: number;
  /** Draws only from the likeliest tokens that together reach this probability. The default is 1. */
  topP?: number;
  seed?: number;
  /** Gives the prompt to the model as it is, even if there is a chat template. */
  raw?: boolean;
  /** Leaves the LoRA adapter out, to show what the model said before. */
  base?: boolean;
  /** Hears each piece of the text as it is made. */
  onText?(piece: string): void;
}

export interface TextModel {
  recipe: Recipe;
  tokenizer?: Tokenizer;
}

const OPTIONS = {
  tokens: whole(0).default(200),
  temperature: nonNegative.default(0.8),
  topP: real("a number above 0, up to 1", (value) => value > 0 && value <= 1).default(1),
  seed: whole(0, Number.MAX_SAFE_INTEGER).default(0),
  raw: flag.default(false),
  base: flag.default(false),
};

/** Caches come in powers of two from this size up, so that prompts of any length need few programs. */
const MIN_CACHE = 256;

/** The tokens that follow the prompt. A model may have spare ids, and only the first `usable` are drawn. */
export async function* generateTokens(
  cluster: Cluster,
  model: Recipe["model"],
  prompt: readonly number[],
  options: GenerateOptions,
  usable?: number,
): AsyncGenerator<number> {
  const [context, vocab] = [Number(model.context), Number(model.vocab)];
  const { tokens: count, temperature, topP, seed, base } = parseOptions(OPTIONS, options);
  checkPrompt(prompt, vocab);
  const capacity = Math.min(context, Math.max(MIN_CACHE, 2 ** Math.ceil(Math.log2(prompt.length + count))));
  const key = randomKey(seed, "generate");
  const tokens = [...prompt];
  let windowStart = Math.max(0, tokens.length - capacity);
  let fed = windowStart;
  for (let index = 0; index < count; index++) {
    if (tokens.length - windowStart > capacity) {
      // The model has never seen a later position, so it starts again from the newer half of its context.
      windowStart = fed = tokens.length - Math.ceil(capacity / 2);
    }
    const [logits] = await cluster.all((rank) => rank.feed(tokens.slice(fed), fed - windowStart, capacity, base));
    fed = tokens.length;
    tokens.push(drawToken(logits.subarray(0, usable), temperature, topP, uniformAt(key, index)));
    yield tokens[fed];
  }
}

/** Up to a stop token. With a chat template, the prompt is the user's turn and the result is the answer. */
export async function generateText(
  cluster: Cluster,
  model: TextModel,
  prompt: string,
  { onText, ...options }: GenerateOptions,
): Promise<string> {
  const tokenizer = tokenizerOf(model);
  const { raw, base } = parseOptions(OPTIONS, options);
  if (base && model.recipe.lora.rank === 0)
    throw new InputError("This model has no LoRA adapter, so it has no base to ask.");
  const chat = raw ? undefined : tokenizer.chat;
  const ids = chat
    ? [...tokenizer.encode(chat([{ role: "user", content: prompt }], true))]
    : [...tokenizer.prefix, ...tokenizer.encode(prompt)];
  const decoder = streamDecoder(tokenizer, ids);
  let text = "";
  const add = (piece: string): void => {
    text += piece;
    if (piece) onText?.(piece);
  };
  for await (const token of generateTokens(cluster, model.recipe.model, ids, options, tokenizer.vocab)) {
    if (tokenizer.stops.includes(token)) break;
    add(decoder.push(token));
  }
  add(decoder.end());
  return text;
}

export interface Inspection {
  /** The text of each token. */
  tokens: string[];
  layers: LayerInspection[];
}

/** An attention map grows with the square of this. */
const MAX_INSPECTED = 256;

/** Of as much of the text as fits in a sequence. */
export async function inspectText(cluster: Cluster, model: TextModel, text: string): Promise<Inspection> {
  const { recipe } = model;
  const tokenizer = tokenizerOf(model);
  const length = Math.min(recipe.data.seqLength, MAX_INSPECTED);
  const ids = [...tokenizer.encode(text).subarray(0, length)];
  checkPrompt(ids, Number(recipe.model.vocab));
  const [layers] = await cluster.all((rank) => rank.inspect(ids, length));
  return { tokens: ids.map((id) => tokenizer.decode([id])), layers };
}

function tokenizerOf({ recipe, tokenizer }: TextModel): Tokenizer {
  if (isDiffusion(recipe.model)) throw new InputError("A DiT draws pictures, and writes no text. Use sample.");
  if (tokenizer) return tokenizer;
  throw new InputError("This model has no tokenizer, so it cannot take a prompt. Train it with data.tokenizer set.");
}

function checkPrompt(prompt: readonly number[], vocab: number): void {
  if (prompt.length === 0) throw new InputError("The prompt is empty. Give at least one character.");
  const stray = prompt.find((token) => !Number.isInteger(token) || token < 0 || token >= vocab);
  if (stray !== undefined) {
    throw new InputError(`The prompt has the token ${stray}, which is outside the model's vocabulary of ${vocab}.`);
  }
}

/** `chance` is uniform in (0, 1). */
export function drawToken(logits: Float32Array, temperature: number, topP: number, chance: number): number {
  if (!logits.every(Number.isFinite)) throw new Error("The model's logits are not finite: its weights have diverged.");
  const likeliest = [...logits.keys()].sort((a, b) => logits[b] - logits[a]);
  if (temperature === 0) return likeliest[0];
  let total = 0;
  const cumulative = likeliest.map((token) => {
    total += Math.exp((logits[token] - logits[likeliest[0]]) / temperature);
    return total;
  });
  const nucleus = cumulative.find((mass) => mass >= topP * total) ?? total;
  return likeliest[cumulative.findIndex((mass) => mass >= chance * nucleus)];
}

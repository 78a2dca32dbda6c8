import { randomKey, uniformAt } from "../data/random.ts";
import type { Tokenizer } from "../data/tokenizer.ts";
import { streamDecoder } from "../data/tokenizers/stream.ts";
import { InputError } from "../errors.ts";
import { flag, nonNegative, parseOptions, real, whole } from "../fields.ts";
import { range } from "../kernels/kernel.ts";
import { familyOf, isDiffusion } from "../models/registry.ts";
import { checkPrompt, continuePrompt, type Opening, paddedLength, type Writer } from "../models/writing.ts";
import type { Cluster } from "./cluster.ts";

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
  /** PNG or JPEG files, for a model that sees. */
  images?: readonly Uint8Array[];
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

const MIN_CACHE = 256;

/** The tokens that follow the opening. A model may have spare ids, and only the first `usable` are drawn. */
export async function* generateTokens(
  cluster: Cluster,
  model: Recipe["model"],
  { tokens: prompt, fieldsAt, side }: Opening,
  options: GenerateOptions,
  usable?: number,
): AsyncGenerator<number> {
  const context = Number(model.context ?? Number.POSITIVE_INFINITY);
  const { tokens: count, temperature, topP, seed, base } = parseOptions(OPTIONS, options);
  checkPrompt(prompt, Number(model.vocab));
  const capacity = Math.min(context, paddedLength(prompt.length + count, MIN_CACHE));
  // Fields tie a token to its place, so such a sequence cannot slide.
  if (fieldsAt && prompt.length > capacity) {
    throw new InputError(`The prompt is ${prompt.length} tokens, and the model's context is ${context}. Shorten it.`);
  }

  const key = randomKey(seed, "generate");
  const tokens = [...prompt];
  let windowStart = Math.max(0, tokens.length - capacity);
  let fed = windowStart;
  for (let index = 0; index < count; index++) {
    if (tokens.length - windowStart > capacity) {
      if (fieldsAt) return;
      // The model has never seen a later position, so it starts again from the newer half of its context.
      windowStart = fed = tokens.length - Math.ceil(capacity / 2);
    }
    const fields = fieldsAt && byName(range(tokens.length - fed).map((offset) => fieldsAt(fed + offset)));
    const extras = { base, fields, side: side && (fed === windowStart ? side : { ...side, fields: {} }) };
    const [logits] = await cluster.all((rank) => rank.feed(tokens.slice(fed), fed - windowStart, capacity, extras));
    fed = tokens.length;
    tokens.push(drawToken(logits.subarray(0, usable), temperature, topP, uniformAt(key, index)));
    yield tokens[fed];
  }
}

function byName(records: readonly Record<string, number>[]): Record<string, number[]> {
  return Object.fromEntries(Object.keys(records[0]).map((name) => [name, records.map((record) => record[name])]));
}

/** What the model makes of the prompt: usually the text that follows, or with a chat template the answer. */
export async function generateText(
  cluster: Cluster,
  model: TextModel,
  prompt: string,
  { onText, images = [], ...options }: GenerateOptions,
): Promise<string> {
  const { model: config, lora } = model.recipe;
  const tokenizer = tokenizerOf(model);
  const { raw, base } = parseOptions(OPTIONS, options);
  const { write = continuePrompt, seesImages } = familyOf(config.type);
  if (base && lora.rank === 0) throw new InputError("This model has no LoRA adapter, so it has no base to ask.");
  if (images.length > 0 && !seesImages) throw new InputError(`A ${config.type} reads only text, so it takes no image.`);

  let text = "";
  for await (const piece of write(writerOn(cluster, config, tokenizer, options), {
    config,
    tokenizer,
    prompt,
    raw,
    images,
  })) {
    text += piece;
    if (piece) onText?.(piece);
  }
  return text;
}

function writerOn(cluster: Cluster, model: Recipe["model"], tokenizer: Tokenizer, options: GenerateOptions): Writer {
  return {
    async *continue(opening) {
      const decoder = streamDecoder(tokenizer, opening.tokens);
      for await (const token of generateTokens(cluster, model, opening, options, tokenizer.vocab)) {
        if (tokenizer.stops.includes(token)) break;
        yield decoder.push(token);
      }
      yield decoder.end();
    },
    async choose(batch, length, places) {
      const { temperature, topP, seed, base } = parseOptions(OPTIONS, options);
      const [logits] = await cluster.all((rank) => rank.predict(batch, 1, length, { base }));
      const [vocab, key] = [logits.length / length, randomKey(seed, "generate")];
      const rowAt = (place: number): Float32Array => logits.subarray(place * vocab, (place + 1) * vocab);
      return places.map((place) =>
        drawToken(rowAt(place).subarray(0, tokenizer.vocab), temperature, topP, uniformAt(key, place)),
      );
    },
  };
}

export function tokenizerOf({ recipe, tokenizer }: TextModel): Tokenizer {
  if (isDiffusion(recipe.model)) throw new InputError("A DiT draws pictures, and writes no text. Use sample.");
  if (tokenizer) return tokenizer;
  throw new InputError("This model has no tokenizer, so it cannot take a prompt. Train it with data.tokenizer set.");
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

/**
 * Text generation, on the host. A model generates autoregressively: it predicts a distribution over the next token, one
 * token is drawn from that, and the model runs again with the drawn token as its input.
 *
 *   generateText     checks the request, and lets the task encode the prompt      this file, tasks/generation.ts
 *   generateTokens   asks the rank for bursts of tokens                           this file, bursts.ts
 *   Decoder          runs prefill, decode and sampling on the rank's GPU          decoding.ts, decoding-programs.ts
 *
 * Holtzman et al. 2019, "The Curious Case of Neural Text Degeneration", arXiv:1904.09751, for top-p sampling.
 */
import { randomKey, uniformAt } from "../../data/random.ts";
import type { Tokenizer } from "../../data/tokenizer.ts";
import { withEndOfTurn } from "../../data/tokenizers/stops.ts";
import { streamDecoder } from "../../data/tokenizers/stream.ts";
import { InputError } from "../../errors.ts";
import { taskOf } from "../../families.ts";
import { flag, nonNegative, parseOptions, real, whole } from "../../fields.ts";
import { NONE } from "../../kernels/kernel.ts";
import { drawToken } from "../../kernels/sampling/reference.ts";
import type { CommonConfig } from "../../models/architecture.ts";
import {
  checkPrompt,
  type EncodedPrompt,
  paddedLength,
  type TextGeneration,
  type TextGenerator,
} from "../../tasks/generation.ts";
import { range } from "../../util/math.ts";
import type { Cluster } from "../cluster/cluster.ts";
import type { Recipe } from "../recipe/fields.ts";
import { nextBurstSize } from "./bursts.ts";
import { readPrompt, type TextOrChat } from "./prompt.ts";

export interface GenerateOptions {
  /** The most tokens to add. The default is 200. */
  tokens?: number;
  /** Divides the logits, so a lower one makes safer choices. 0 always takes the likeliest token. The default is 0.8. */
  temperature?: number;
  /** Draws only from the likeliest tokens that together reach this probability. The default is 1. */
  topP?: number;
  seed?: number;
  /** Gives the prompt to the model as it is, even if there is a chat template. */
  raw?: boolean;
  /** Leaves the LoRA adapter out, to show what the model said before. */
  base?: boolean;
  /** PNG or JPEG files, for a vision-language model. */
  images?: readonly Uint8Array[];
  /** Receives each piece of the text as it is made. */
  onText?(piece: string): void;
}

/** The command's options, which are no part of the public API. */
export interface TimedGenerateOptions extends GenerateOptions {
  /** Is called as each token of the text arrives. */
  onToken?(): void;
}

export interface TextModel {
  recipe: Recipe;
  tokenizer?: Tokenizer;
}

/** How a turn of a conversation went. */
export interface TurnReport {
  /** Whether the model ended its turn, the answer ran out of tokens, or the signal aborted it. */
  finishReason: "stop" | "length" | "abort";
  /** The length of the whole chat before the answer, under its template. */
  promptTokens: number;
  /** How many of those were in the KV cache already, and needed no prefill. */
  cachedTokens: number;
  /** How many of the oldest tokens no longer fitted in the model's context by the end of the answer. */
  droppedTokens: number;
}

/** Makes a generation one turn of a conversation, which reuses the KV cache. */
export interface Turn {
  /** The training step that the weights are from. */
  step: number;
  signal?: AbortSignal;
  /** Generation fills this in. */
  report: TurnReport;
}

export const SAMPLING = {
  tokens: whole(0).default(200),
  temperature: nonNegative.default(0.8),
  topP: real("a number above 0, up to 1", (value) => value > 0 && value <= 1).default(1),
  seed: whole(0, Number.MAX_SAFE_INTEGER).default(0),
};

export const OPTIONS = { ...SAMPLING, raw: flag.default(false), base: flag.default(false) };

/**
 * The KV cache has room for at least this many tokens, if the context allows, so that short requests share programs.
 */
const MIN_CACHE = 256;

/**
 * Yields the tokens that follow the prompt. A model may have more ids than its tokenizer, so only the first `usable`
 * are drawn. Tokens arrive in bursts. The first burst is one token, so that the text starts soon, and the rest can be
 * timed from it.
 */
export async function* generateTokens(
  cluster: Cluster,
  model: Recipe["model"],
  { tokens: prompt, fieldsAt, conditioning }: EncodedPrompt,
  options: GenerateOptions,
  usable?: number,
  turn?: Turn,
): AsyncGenerator<number> {
  const context = Number(model.context ?? Number.POSITIVE_INFINITY);
  const { tokens: count, temperature, topP, seed, base } = parseOptions(OPTIONS, options);
  checkPrompt(prompt, Number(model.vocab));
  const capacity = Math.min(context, paddedLength(prompt.length + count, MIN_CACHE));
  // A prompt's own fields tie each token to its position, so such a sequence cannot drop its oldest tokens.
  if (fieldsAt && prompt.length > capacity) {
    throw new InputError(`The prompt is ${prompt.length} tokens, and the model's context is ${context}. Shorten it.`);
  }

  const key = randomKey(seed, "generate");
  const tokens = [...prompt];
  // The KV cache holds the tokens from `windowStart` up to, but not including, `fed`.
  let windowStart = Math.max(0, tokens.length - capacity);
  let fed = windowStart;
  if (turn) {
    const inView = tokens.slice(windowStart);
    const [cachedTokens] = await cluster.all((rank) => rank.cachedTokens(inView, capacity, turn.step, { base }));
    Object.assign(turn.report, { promptTokens: prompt.length, cachedTokens });
    fed += cachedTokens;
  }
  let burstSize = 1;
  for (let index = 0; index < count; index = tokens.length - prompt.length) {
    if (tokens.length - windowStart > capacity) {
      if (fieldsAt) return;
      // The context is full. The model has never seen a later position, so it starts again from the newer half.
      windowStart = fed = tokens.length - Math.ceil(capacity / 2);
    }
    if (turn) turn.report.droppedTokens = windowStart;
    // A burst's last token is not fed, so it may lie just past the end of the cache.
    const size = Math.min(burstSize, count - index, capacity + 1 - (tokens.length - windowStart));
    // Each token's random number depends only on its index, so the sizes of the bursts do not change the text.
    const chances = range(size).map((offset) => uniformAt(key, index + offset));
    const burst = { temperature, topP, chances, usable };
    const fields = fieldsAt && byName(range(tokens.length - fed + size - 1).map((offset) => fieldsAt(fed + offset)));
    const extras = {
      base,
      fields,
      step: turn?.step,
      conditioning: conditioning && (fed === windowStart ? conditioning : { ...conditioning, fields: {} }),
    };

    const started = performance.now();
    const [drawn] = await cluster.all((rank) =>
      rank.drawTokens(tokens.slice(fed), fed - windowStart, capacity, burst, extras),
    );
    // A burst that was cut short, or that took in a prompt, says little about how many tokens fit in the next.
    if (size === burstSize && index > 0 && fed > windowStart)
      burstSize = nextBurstSize(size, performance.now() - started);
    tokens.push(...drawn);
    fed = tokens.length - 1;
    for (const token of drawn) yield checked(token);
  }
}

/** The sampler gives NONE where the logits were not finite. */
function checked(token: number = NONE): number {
  if (token === NONE) throw new Error("The model's logits are not finite: its weights have diverged.");
  return token;
}

function byName(records: readonly Record<string, number>[]): Record<string, number[]> {
  return Object.fromEntries(Object.keys(records[0]).map((name) => [name, records.map((record) => record[name])]));
}

/**
 * The model's answer to the prompt. That is usually the text that follows, or with a chat template the assistant's
 * turn.
 */
export async function generateText(
  cluster: Cluster,
  model: TextModel,
  given: TextOrChat,
  { onText, onToken, images = [], ...options }: TimedGenerateOptions,
  turn?: Turn,
): Promise<string> {
  const { model: config } = model.recipe;
  const [{ generate, seesImages, continuesPrompt }, ownTokenizer] = textInterfaceOf(model);
  const tokenizer = withEndOfTurn(ownTokenizer);
  const { prompt, messages } = readPrompt(given);
  const { raw, base } = parseOptions(OPTIONS, options);
  checkBase(model.recipe, base);
  if (images.length > 0 && !seesImages) throw new InputError(`A ${config.type} reads only text, so it takes no image.`);
  if (messages && !(tokenizer.chat && continuesPrompt)) {
    throw new InputError(
      "The prompt is a list of messages, and this model has no chat template for it. Give a string.",
    );
  }
  if (messages && raw) throw new InputError("A list of messages needs the chat template. Drop raw, or give a string.");

  const generator = generatorOn(cluster, config, tokenizer, options, onToken, turn);
  let text = "";
  for await (const piece of generate(generator, { config, tokenizer, prompt, messages, raw, images })) {
    text += piece;
    if (piece) onText?.(piece);
  }
  return text;
}

export function checkBase({ lora }: Recipe, base: boolean): void {
  if (base && lora.rank === 0) throw new InputError("This model has no LoRA adapter, so it has no base to ask.");
}

function generatorOn(
  cluster: Cluster,
  model: Recipe["model"],
  tokenizer: Tokenizer,
  options: GenerateOptions,
  onToken?: () => void,
  turn?: Turn,
): TextGenerator {
  return {
    async *continue(prompt) {
      const decoder = streamDecoder(tokenizer, prompt.tokens);
      for await (const token of generateTokens(cluster, model, prompt, options, tokenizer.vocab, turn)) {
        const isStop = tokenizer.stops.includes(token);
        if (isStop || turn?.signal?.aborted) {
          if (turn) turn.report.finishReason = isStop ? "stop" : "abort";
          break;
        }
        onToken?.();
        yield decoder.push(token);
      }
      yield decoder.end();
    },
    async choose(batch, length, places) {
      const { temperature, topP, seed, base } = parseOptions(OPTIONS, options);
      const [logits] = await cluster.all((rank) => rank.predict(batch, 1, length, { base }));
      const [vocab, key] = [logits.length / length, randomKey(seed, "generate")];
      const rowAt = (place: number): Float32Array =>
        logits.subarray(place * vocab, (place + 1) * vocab).subarray(0, tokenizer.vocab);
      // A few draws from one pass are not worth a GPU program, so the sampler's reference makes them on the host.
      return places.map((place) =>
        checked(drawToken(rowAt(place), { temperature, topP, chance: uniformAt(key, place) })),
      );
    },
  };
}

/** Whether the model's text goes on from a prompt that has no chat template around it. */
export function continuesRawText({ model }: Recipe): boolean {
  return taskOf(model).text?.continuesPrompt === true;
}

/** The task's way to generate text, and the tokenizer. It throws for a model that lacks either. */
export function textInterfaceOf({
  recipe: { model },
  tokenizer,
}: TextModel): [TextGeneration<CommonConfig>, Tokenizer] {
  const { text, draw } = taskOf(model);
  if (draw) throw new InputError(`A model of type ${model.type} draws pictures, and writes no text. Use sample.`);
  if (!text) throw new InputError(`A model of type ${model.type} writes no text. Use the library's predict.`);
  if (tokenizer) return [text, tokenizer];
  throw new InputError("This model has no tokenizer, so it cannot take a prompt. Train it with data.tokenizer set.");
}

/**
 * A conversation with a chat model. The model itself remembers nothing: at each turn the chat template lays out all the
 * messages as one prompt, and the answer is whatever `generate` gives for that. The only difference is in the work,
 * since the weights stay on the GPU and the KV cache keeps what earlier turns computed. See prefix-cache.ts.
 */
import { z } from "zod";
import { type ChatTemplate, type Message, tryRender } from "../../data/tokenizer.ts";
import { InputError } from "../../errors.ts";
import { parseOptions } from "../../fields.ts";
import type { Cluster } from "../cluster/cluster.ts";
import { Turns } from "../cluster/turns.ts";
import {
  checkBase,
  type GenerateOptions,
  generateText,
  OPTIONS,
  SAMPLING,
  type TextModel,
  type TurnReport,
  textInterfaceOf,
} from "./generate.ts";
import { checkText, readPrompt } from "./prompt.ts";

export interface ChatOptions extends Pick<GenerateOptions, "base"> {
  /** The system prompt. Without one, the chat template may add its own. */
  system?: string;
  /** Earlier messages to go on from, such as another conversation's. */
  messages?: readonly Message[];
}

export interface SayOptions extends Pick<GenerateOptions, "tokens" | "temperature" | "topP" | "seed" | "onText"> {
  /** Ends the answer where it has got to. */
  signal?: AbortSignal;
}

export interface Reply extends TurnReport {
  text: string;
}

export interface Conversation {
  /** The system prompt, if there is one, and all the turns so far. */
  readonly messages: readonly Message[];
  /** Adds the user's turn and the model's answer. A turn that fails, or is aborted before any text, adds neither. */
  say(text: string, options?: SayOptions): Promise<Reply>;
  /** Waits for any answer under way, and frees the device, unless that is a trainer's. */
  close(): Promise<void>;
}

/** The model that a conversation runs on. */
export interface Speaker {
  /** Lends `use` one rank that holds the whole model, with the weights of that training step. */
  withModel<T>(use: (cluster: Cluster, step: number) => Promise<T>): Promise<T>;
  close?(): Promise<void>;
}

const CHAT_OPTIONS = {
  system: z.string({ error: "a string" }).optional(),
  messages: z.array(z.unknown(), { error: "a list of messages" }).default([]),
  base: OPTIONS.base,
};

const CALLBACKS = {
  signal: z.instanceof(AbortSignal, { error: "an AbortSignal" }).optional(),
  onText: z.instanceof(Function, { error: "a function" }).optional(),
};

/** Checks all that it can before it calls `load`, which may take long. */
export async function startConversation(
  model: TextModel,
  options: ChatOptions,
  load: () => Promise<Speaker>,
): Promise<Conversation> {
  const { system, messages: earlier, base } = parseOptions(CHAT_OPTIONS, options);
  const template = templateOf(model);
  checkBase(model.recipe, base);
  let messages = withSystemPrompt(template, system, earlier.length > 0 ? (readPrompt(earlier).messages ?? []) : []);
  const speaker = await load();
  // A second `say` waits for the first, whose answer is part of its prompt.
  const turns = new Turns();
  let isClosed = false;

  async function say(content: string, { signal, onText, ...sampling }: SayOptions): Promise<Reply> {
    if (isClosed) throw new InputError("This conversation has been closed. Start another with chat.");
    parseOptions(CALLBACKS, { signal, onText });
    const asked = [...messages, { role: "user", content: checkText(content) }];
    const settings = { ...parseOptions(SAMPLING, sampling), base, onText };
    const report: TurnReport = { finishReason: "length", promptTokens: 0, cachedTokens: 0, droppedTokens: 0 };
    const { inView, dropped } = fitToContext(model, asked, settings.tokens);
    const text = await speaker.withModel((cluster, step) =>
      generateText(cluster, model, inView, settings, { step, signal, report }),
    );
    report.promptTokens += dropped;
    report.droppedTokens += dropped;
    if (text || report.finishReason !== "abort") messages = withAnswer(template, asked, text);
    return { text, ...report };
  }

  return {
    get messages() {
      return messages;
    },
    say: (content, given = {}) => turns.during(() => say(content, given)),
    close: () =>
      turns.during(async () => {
        isClosed = true;
        await speaker.close?.();
      }),
  };
}

function templateOf(model: TextModel): ChatTemplate {
  const [{ continuesPrompt }, { chat }] = textInterfaceOf(model);
  if (!continuesPrompt) {
    throw new InputError(`A ${model.recipe.model.type} reads one text, so it holds no conversation. Use generate.`);
  }
  if (chat) return chat;
  throw new InputError(
    "This model has no chat template, so it holds no conversation. Use generate to continue a text, choose an " +
      'instruct model, or fine-tune this one on JSONL rows of "messages", which gives it a template.',
  );
}

/**
 * Leaves out the oldest turns until the chat fits the context, with room for the answer or else for a quarter of the
 * context. The system prompt and the newest message stay. `dropped` counts the tokens of those turns.
 */
function fitToContext(model: TextModel, chat: Message[], tokens: number): { inView: Message[]; dropped: number } {
  const [template, [, tokenizer]] = [templateOf(model), textInterfaceOf(model)];
  const lengthOf = (messages: Message[]): number => tokenizer.encode(template(messages, true)).length;
  const context = Number(model.recipe.model.context ?? Number.POSITIVE_INFINITY);
  const system = chat.slice(0, Number(chat[0].role === "system"));
  const laterStarts = [...chat.keys()].filter((index) => index > system.length && chat[index].role === "user");
  let inView = chat;
  for (const start of laterStarts) {
    if (lengthOf(inView) + Math.min(tokens, context / 4) <= context) break;
    inView = [...system, ...chat.slice(start)];
  }
  return { inView, dropped: inView === chat ? 0 : lengthOf(chat) - lengthOf(inView) };
}

/** Some templates raise an error at a system message, and others leave it out without a word. */
function withSystemPrompt(template: ChatTemplate, system: string | undefined, earlier: Message[]): Message[] {
  if (system === undefined) return earlier;
  if (earlier[0]?.role === "system") throw new InputError("The messages have a system prompt already. Drop system.");
  const probe = [
    { role: "system", content: "Seventeen" },
    { role: "user", content: "How many?" },
  ];
  if (tryRender(template, probe)?.includes(probe[0].content)) return [{ role: "system", content: system }, ...earlier];
  throw new InputError("This model's chat template takes no system prompt. Put those words in the first message.");
}

/**
 * A prompt that ends in "Assistant:" leaves the space after it to the answer's first token. The template writes that
 * space itself in an earlier turn, so it is no part of the message, or the model would read two.
 */
function withAnswer(template: ChatTemplate, asked: readonly Message[], text: string): Message[] {
  const ending = (content: string): Message[] => [...asked, { role: "assistant", content }];
  const trimmed = ending(text.replace(/^ /, ""));
  return tryRender(template, trimmed)?.startsWith(template(asked, true) + text) ? trimmed : ending(text);
}

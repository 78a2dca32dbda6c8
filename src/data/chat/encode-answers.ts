// Tokenizes prompts and chats so that the loss falls on the answers. A row is encoded whole, as a prompt is when the
// model is used, and its targets are then marked by position: a stop token in a prompt is no target, and one that ends
// an answer is.
import { InputError } from "../../errors.ts";
import { IGNORED_LABEL, type Labelled } from "../dataset.ts";
import { commonLength } from "../text/encode-text.ts";
import type { Reporter } from "../text/findings.ts";
import type { ChatTemplate, Span, Tokenizer } from "../tokenizer.ts";
import { RenderedChat } from "./answer-spans.ts";
import { type Conversation, callsOf, exchange, type Pair, REASONING_KEYS, reasoningOf } from "./conversation.ts";
import { checkNotFramed, checkNotTemplated } from "./doubling.ts";
import { type Fitted, fitToTemplate } from "./fit.ts";

/** Every answer renders the chat so far, so the work grows with the square of this. */
const MAX_MESSAGES = 1000;
/** The keys of a message whose fate the probe of the template follows. */
const PROBED_KEYS = ["role", "content", "tool_calls", "tools", "functions", "documents", ...REASONING_KEYS];
const MOSTLY_DROPPED =
  "had an answer of which the chat template keeps less than half, as some do with <think>. The rest is not learnt.";
const NO_STOP =
  "had an answer with no stop token among its targets, so the model will not learn to stop. Move the end of the turn " +
  "into the chat template's {% generation %} block.";

/** A chat needs a tokenizer with a template. */
export function encodeAnswers(example: Conversation | Pair, tokenizer: Tokenizer, report: Reporter): Labelled {
  if (tokenizer.chat) {
    const conversation = "messages" in example ? example : exchange(example);
    return encodeChat(conversation, tokenizer, tokenizer.chat, report);
  }
  if ("messages" in example) throw new NeedsTemplate();
  const { prompt, joiner, answer, reasoning } = example;
  if (reasoning) report.fault("had reasoning, which only a chat template can write, so the model will not see it.");
  checkNotFramed({ start: prompt, end: answer }, tokenizer, report);
  const { prefix, stops } = tokenizer;
  const tokens = tokenizer.encode(prompt + joiner + answer);
  const ids = [...prefix, ...tokens, ...stops.slice(0, 1)];
  // A token that holds the end of the prompt and the start of the answer counts as the answer's.
  const start = prefix.length + commonLength(tokenizer.encode(prompt), tokens);
  return labelled(ids, answer.trim() === "" ? [] : [[start, ids.length]]);
}

/** Thrown at the first chat for a tokenizer with no template. The caller gives it a plain one, and starts again. */
export class NeedsTemplate extends Error {}

function encodeChat(given: Conversation, tokenizer: Tokenizer, chat: ChatTemplate, report: Reporter): Labelled {
  const { length } = given.messages;
  if (length === 0) return labelled([], []);
  if (length > MAX_MESSAGES) {
    throw new InputError(`the chat has ${length} messages, and the most is ${MAX_MESSAGES}. Cut it into several.`);
  }
  checkNotTemplated(given.messages, tokenizer, report);
  const fitted = fitToTemplate(given, chat);
  const rendered = new RenderedChat(fitted, tokenizer, chat);
  reportLosses(fitted, rendered.text, chat, report);

  const { ids } = rendered;
  const spans: Span[] = [];
  for (const [turn, message] of given.messages.entries()) {
    const isWritten = /\S/.test(message.content + reasoningOf(message)) || callsOf(message).length > 0;
    const pieces = fitted.pieces.filter((piece) => piece.turn === turn);
    // An answer that is empty, or that the template dropped, would teach the model to say nothing.
    const isEmpty = pieces.length > 0 ? !pieces.some(({ isShown }) => isShown) : !isWritten;
    if (!given.isTarget[turn] || isEmpty) continue;

    const own = rendered.spansOf(turn);
    const learnt = own.flatMap((span) => ids.slice(...span));
    const isChanged = pieces.every(({ isShown }) => isShown) && !rendered.text.includes(message.content.trim());
    if (isChanged && 2 * visibleLength(tokenizer.decode(learnt)) < visibleLength(message.content)) {
      report.fault(MOSTLY_DROPPED);
    }
    // Without a stop token among its targets, the model would never stop.
    if (turn === length - 1 && !learnt.some((token) => tokenizer.stops.includes(token))) {
      if (own.at(-1)?.[1] === ids.length) own.push([ids.length, ids.push(...tokenizer.stops.slice(0, 1))]);
      else report.fault(NO_STOP);
    }
    spans.push(...own);
  }
  return labelled(ids, spans);
}

function visibleLength(text: string): number {
  return text.replace(/\s/g, "").length;
}

function reportLosses(
  { messages, variables, pieces }: Fitted,
  text: string,
  chat: ChatTemplate,
  report: Reporter,
): void {
  const lost = new Set(pieces.filter(({ isShown }) => !isShown).map(({ name }) => name));
  for (const name of lost) {
    report.fault(
      `had ${name}, which the chat template left out, so the model will not see it. Use a template that writes it, or change the rows.`,
    );
  }
  const isQuotedAgain = ({ function: { arguments: given } }: ReturnType<typeof callsOf>[number]): boolean =>
    typeof given === "string" && given.includes('"') && text.includes(JSON.stringify(given));
  if (messages.flatMap(callsOf).some(isQuotedAgain)) {
    report.fault(
      'had a tool call whose "arguments" are a string, which the chat template quotes a second time. Save them as an object.',
    );
  }
  const isListedInSystem = (tool: { function?: { name?: string } }): boolean =>
    messages[0].role === "system" &&
    messages[0].content.replaceAll("'", '"').includes(`"name": "${tool.function?.name}"`);
  if (Array.isArray(variables.tools) && variables.tools.some(isListedInSystem) && !lost.has("the tools")) {
    report.fault('had tools that their system message lists too, so they come twice. Add "tools=" to data.columns.');
  }
  const keys = new Set([...messages.flatMap(Object.keys), ...Object.keys(variables)]);
  for (const key of keys) if (!PROBED_KEYS.includes(key) && !chat.mentions?.(key)) report.unused(key);
}

function labelled(tokens: readonly number[], spans: readonly Span[]): Labelled {
  const ids = new Int32Array(tokens);
  const labels = new Int32Array(ids.length).fill(IGNORED_LABEL);
  for (const [start, end] of spans) labels.set(ids.subarray(start, end), start);
  return { ids, labels };
}

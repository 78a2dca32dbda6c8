// Tokenizes prompts and chats so that the loss falls on the answers. A row is encoded whole, as a prompt is when the
// model is used, and its targets are then marked by position: a stop token in a prompt is no target, and one that ends
// an answer is.
import { InputError } from "../../errors.ts";
import { IGNORED_LABEL } from "../dataset.ts";
import type { Message, Tokenizer } from "../tokenizer.ts";
import { commonLength } from "./encode-text.ts";
import type { Example } from "./example.ts";

export interface Labelled {
  ids: Int32Array;
  labels: Int32Array;
  types?: Int32Array;
}

type Span = [start: number, end: number];

/** Every answer renders the chat so far, so the work grows with the square of this. */
const MAX_MESSAGES = 1000;
/** A private-use character, which no answer begins with. */
const STAND_IN = "\u{10fffd}";

export function encodeAnswers(example: Example & { kind: "pair" | "chat" }, tokenizer: Tokenizer): Labelled {
  if (example.kind === "chat") return encodeChat(example.messages, example.firstTarget, tokenizer);
  const { prompt, joiner, answer } = example;
  if (tokenizer.chat) {
    const user = { role: "user", content: prompt };
    return encodeChat([user, { role: "assistant", content: answer }], 0, tokenizer);
  }
  const { prefix, stops } = tokenizer;
  const tokens = tokenizer.encode(prompt + joiner + answer);
  const ids = [...prefix, ...tokens, ...stops.slice(0, 1)];
  // A token that holds the end of the prompt and the start of the answer counts as the answer's.
  const start = prefix.length + commonLength(tokenizer.encode(prompt), tokens);
  return labelled(ids, answer.trim() === "" ? [] : [[start, ids.length]]);
}

function encodeChat(messages: readonly Message[], firstTarget: number, tokenizer: Tokenizer): Labelled {
  if (messages.length === 0) return labelled([], []);
  if (messages.length > MAX_MESSAGES) {
    throw new InputError(
      `the chat has ${messages.length} messages, and the most is ${MAX_MESSAGES}. Cut it into several.`,
    );
  }
  const render = (some: readonly Message[], awaitsAnswer = false): string => tokenizer.chat?.(some, awaitsAnswer) ?? "";
  const text = render(messages);
  // The template writes any <s> itself, so the tokenizer's prefix is not added.
  const ids = [...tokenizer.encode(text)];
  const tokensBefore = (offset: number): number =>
    offset === text.length ? ids.length : commonLength(tokenizer.encode(text.slice(0, offset)), ids);
  const isStop = (token: number): boolean => tokenizer.stops.includes(token);

  const spans: Span[] = [];
  for (const [turn, { role, content }] of messages.entries()) {
    if (role !== "assistant" || turn < firstTarget || content.trim() === "") continue;
    // Some templates write a turn differently once others follow it. Then the answer starts where changing it shows.
    const changed = (): string => render(messages.with(turn, { role, content: STAND_IN }));
    const asked = turn > 0 ? render(messages.slice(0, turn), true) : undefined;
    const start = tokensBefore(
      asked !== undefined && text.startsWith(asked) ? asked.length : commonLength(changed(), text),
    );
    const answered = render(messages.slice(0, turn + 1));
    const isStable = text.startsWith(answered);
    const end = isStable ? tokensBefore(answered.length) : ids.length;

    const stopsAt = ids.slice(start, end).flatMap((token, offset) => (isStop(token) ? [start + offset] : []));
    const stop = stopsAt.at(tokenizer.encode(content).filter(isStop).length);
    if (stop !== undefined) spans.push([start, stop + 1]);
    else if (!isStable) {
      throw new InputError(
        `the chat template of ${tokenizer.name} does not show where message ${turn + 1} ends. ` +
          'Give rows of "input_ids" and "labels" instead.',
      );
    } else if (turn < messages.length - 1) spans.push([start, end]);
    // The template has no stop token, and without one the model would never stop.
    else spans.push([start, ids.push(...tokenizer.stops.slice(0, 1))]);
  }
  return labelled(ids, spans);
}

function labelled(tokens: readonly number[], spans: readonly Span[]): Labelled {
  const ids = new Int32Array(tokens);
  const labels = new Int32Array(ids.length).fill(IGNORED_LABEL);
  for (const [start, end] of spans) labels.set(ids.subarray(start, end), start);
  return { ids, labels };
}

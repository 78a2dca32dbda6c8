// Finds the tokens of each answer in a rendered chat. Most templates do not say where an answer is, so that is worked
// out by rendering the chat again: cut short, or with one message changed.
import { InputError } from "../../errors.ts";
import { commonLength } from "../text/encode-text.ts";
import type { ChatTemplate, Message, Span, Tokenizer } from "../tokenizer.ts";
import { type Conversation, callsOf } from "./conversation.ts";

/** A private-use character, which no message begins with. */
const STAND_IN = "\u{10fffd}";

export class RenderedChat {
  readonly text: string;
  /** The template writes any <s> itself, so the tokenizer's prefix is not added. */
  readonly ids: number[];
  /** The characters that the template's `{% generation %}` blocks wrote, if it has any. */
  readonly #generated: Span[];
  readonly #messages: readonly Message[];

  constructor(
    private readonly conversation: Conversation,
    private readonly tokenizer: Tokenizer,
    private readonly chat: ChatTemplate,
  ) {
    const { messages, variables } = conversation;
    const { text, spans } = chat.withSpans?.(messages, variables) ?? {
      text: chat(messages, false, variables),
      spans: [],
    };
    [this.text, this.#generated, this.#messages] = [text, spans, messages];
    this.ids = [...tokenizer.encode(text)];
  }

  /** The tokens that the assistant wrote in this turn. Those of a template that marks them are transformers' assistant mask. */
  spanOf(turn: number): Span {
    const marked = this.#generated.length > 0 ? this.#markedSpanOf(turn) : undefined;
    if (marked) return [this.#tokensBefore(marked[0]), this.#tokensThrough(marked[1])];

    // A template may write a turn differently once others follow it. Then only changing the turn shows where it is.
    const asked = this.#prefixFor(turn, true);
    const startsAt = asked ?? this.#positionOf(turn);
    const answered = this.#prefixFor(turn + 1, false);
    const start = this.#tokensBefore(startsAt);
    const bound = this.#tokensBefore(answered ?? this.#nextPositionAfter(turn, startsAt));
    const stop = this.#closingStop(start, bound, this.#messages[turn]);
    if (stop !== undefined) return [start, stop + 1];
    if (answered !== undefined) return [start, bound];

    // With no stop token, the answer ends with its text, and with the special token that follows it.
    const end = this.#tokensBefore(this.#endOfContent(turn));
    if (end > start && end <= bound) return [start, end + Number(this.tokenizer.specials.includes(this.ids[end]))];
    throw new InputError(
      `the chat template of ${this.tokenizer.name} does not show where message ${turn + 1} ends. ` +
        'Give rows of "input_ids" and "labels" instead.',
    );
  }

  /** Usually there is one block for each answer. Otherwise a turn has the blocks that lie where it does. */
  #markedSpanOf(turn: number): Span | undefined {
    const answers = this.#messages.flatMap(({ role }, index) => (role === "assistant" ? [index] : []));
    if (answers.length === this.#generated.length) return this.#generated[answers.indexOf(turn)];
    const position = this.#positionOf(turn);
    const bound = this.#nextPositionAfter(turn, position);
    const own = this.#generated.filter(([start, end]) => end > position && start < bound);
    return own.length > 0 ? [own[0][0], own[own.length - 1][1]] : undefined;
  }

  /** The last stop before the bound, or the first of several in a row: Phi-3 ends a turn and then the whole text. */
  #closingStop(start: number, bound: number, { content }: Message): number | undefined {
    const { stops, encode, decode } = this.tokenizer;
    const inContent = encode(content).filter((token) => stops.includes(token)).length;
    const all = this.ids
      .slice(start, bound)
      .flatMap((token, offset) => (stops.includes(token) ? [start + offset] : []));
    const found = all.slice(inContent);
    const followsText = (at: number, index: number): boolean =>
      index === 0 || decode(this.ids.slice(found[index - 1] + 1, at)).trim() !== "";
    return found.findLast(followsText);
  }

  /** The length of the first `count` messages when rendered alone, if the whole chat begins with just that. */
  #prefixFor(count: number, awaitsAnswer: boolean): number | undefined {
    if (count === this.#messages.length) return this.text.length;
    const prefix = count > 0 ? this.#render(this.#messages.slice(0, count), awaitsAnswer) : undefined;
    return prefix !== undefined && this.text.startsWith(prefix) ? prefix.length : undefined;
  }

  /** Where the text first changes when this message does. It is the text's length if the message is not shown. */
  #positionOf(turn: number): number {
    const message = this.#messages[turn];
    const renamed = callsOf(message).map((call) => ({ ...call, function: { ...call.function, name: STAND_IN } }));
    // Some templates refuse a tool's result unless a call comes before it.
    const changed =
      this.#render(this.#messages.with(turn, { role: message.role, content: STAND_IN })) ??
      this.#render(this.#messages.with(turn, { ...message, content: STAND_IN, tool_calls: renamed }));
    return commonLength(changed ?? this.text, this.text);
  }

  /** Where the next message that is shown after this one begins. */
  #nextPositionAfter(turn: number, position: number): number {
    for (let next = turn + 1; next < this.#messages.length; next++) {
      const found = this.#positionOf(next);
      if (found > position && found < this.text.length) return found;
    }
    return this.text.length;
  }

  #endOfContent(turn: number): number {
    const message = this.#messages[turn];
    const content = (message.content ?? "").trimEnd() + STAND_IN;
    return commonLength(this.#render(this.#messages.with(turn, { ...message, content })) ?? "", this.text);
  }

  /** Undefined if the template refuses these messages, as it may a chat that we have cut short or changed. */
  #render(messages: readonly Message[], awaitsAnswer = false): string | undefined {
    try {
      return this.chat(messages, awaitsAnswer, this.conversation.variables);
    } catch (error) {
      if (error instanceof InputError) return undefined;
      throw error;
    }
  }

  /** A token that lies across the offset is not counted. */
  #tokensBefore(offset: number): number {
    if (offset === this.text.length) return this.ids.length;
    return commonLength(this.tokenizer.encode(this.text.slice(0, offset)), this.ids);
  }

  /** A token that lies across the offset is counted. */
  #tokensThrough(offset: number): number {
    if (offset === this.text.length) return this.ids.length;
    const before = this.tokenizer.encode(this.text.slice(0, offset));
    return Math.min(before.length, commonLength(before, this.ids) + 1);
  }
}

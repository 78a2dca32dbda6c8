// From a row that is more than a text to its ids and labels, cut to fit. What the labels are depends on the objective.
import { InputError } from "../../errors.ts";
import { IGNORED_LABEL, UNDRAWN_LABEL } from "../dataset.ts";
import { sourceFrame } from "../objectives/frame.ts";
import type { Message, Tokenizer } from "../tokenizer.ts";
import { encodeAnswers, type Labelled } from "./encode-answers.ts";
import type { Example } from "./example.ts";
import { alignedInput, refuseInputs, unpaddedLength } from "./token-row.ts";

export type RowExample = Exclude<Example, { kind: "text" }>;

export interface RowContext {
  seqLength: number;
  /** It throws if there is none, so a row of ids must not ask. */
  tokenizer(): Tokenizer;
  /** `fault` ends a sentence that begins "3 of 10 rows". */
  report(fault: string): void;
}

/** For a decoder. The last token of a full row is only a target, so one more is kept. */
export function nextTokenRow(example: RowExample, context: RowContext): Labelled {
  const { ids, labels } = example.kind === "ids" ? example : encodeAnswers(example, context.tokenizer());
  const kept = cut(ids, context.seqLength + 1, context);
  if (example.kind === "ids" && example.isMasked) {
    context.report('had zeros in "attention_mask", which is ignored. Save the rows without padding.');
  }
  return { ids: kept, labels: labels.subarray(0, kept.length) };
}

/** For an encoder. A pair is BERT's pair of sentences, and in a chat the assistant's turns are of the second type. */
export function maskedRow(example: RowExample, tokenTypes: number, context: RowContext): Labelled {
  const undrawn = ({ length }: Int32Array): Int32Array => new Int32Array(length).fill(UNDRAWN_LABEL);
  if (example.kind !== "ids") {
    const { prefix, suffix, stops, encode } = context.tokenizer();
    const turns = turnsOf(example).filter(({ content }) => content.trim() !== "");
    const parts = turns.map(({ role, content }, turn) => {
      const end = turn === turns.length - 1 || suffix.length > 0 ? suffix : stops.slice(0, 1);
      const tokens = [...(turn === 0 ? prefix : []), ...encode(content), ...end];
      return { tokens, types: tokens.map(() => Number(role === "assistant" && tokenTypes > 1)) };
    });
    const ids = cut(new Int32Array(parts.flatMap(({ tokens }) => tokens)), context.seqLength, context, suffix);
    return {
      ids,
      labels: undrawn(ids),
      types: new Int32Array(parts.flatMap(({ types }) => types).slice(0, ids.length)),
    };
  }

  refuseInputs(example, "position_ids", "decoder_input_ids");
  const [labels, types, length] = [
    example.hasLabels ? example.labels : undefined,
    alignedInput(example, "token_type_ids"),
    unpaddedLength(example),
  ];
  const hidden = labels?.findIndex((label, at) => at >= length && label !== IGNORED_LABEL) ?? -1;
  if (hidden >= 0) {
    throw new InputError(
      `labels[${hidden}] is a target that "attention_mask" hides. Give padding the label ${IGNORED_LABEL}.`,
    );
  }
  const stray = types?.findIndex((type) => type >= tokenTypes) ?? -1;
  if (stray >= 0) {
    throw new InputError(
      `token_type_ids[${stray}] is ${types?.[stray]}, but model.tokenTypes is ${tokenTypes}. Keep the types below it.`,
    );
  }
  const ids = cut(example.ids.subarray(0, length), context.seqLength, context);
  return {
    ids,
    labels: labels?.subarray(0, ids.length) ?? undrawn(ids),
    types: types?.subarray(0, ids.length) ?? new Int32Array(ids.length),
  };
}

/** For an encoder and a decoder: the ids are the source, and the labels the target. A chat's is its last answer. */
export function pairRow(example: RowExample, targetLength: number, context: RowContext): Labelled {
  const { ids, labels, sourceEnd } =
    example.kind === "ids" ? givenPair(example) : encodedPair(example, context.tokenizer());
  return {
    ids: cut(ids, context.seqLength, context, sourceEnd),
    labels: cut(labels, targetLength, context, [], "data.targetLength"),
  };
}

/** A source that is cut keeps its end. A target does not, or the model would learn to stop in the middle of one. */
type Pair = Labelled & { sourceEnd?: readonly number[] };

/** A row's ids without their padding. */
export function givenSource(example: RowExample & { kind: "ids" }): Int32Array {
  refuseInputs(example, "position_ids", "decoder_input_ids");
  if (alignedInput(example, "token_type_ids")?.some((type) => type > 0)) refuseInputs(example, "token_type_ids");
  return example.ids.subarray(0, unpaddedLength(example));
}

function givenPair(example: RowExample & { kind: "ids" }): Pair {
  const [ids, { labels }] = [givenSource(example), example];
  if (!example.hasLabels)
    throw new InputError('the row has no "labels", but the first has. Give them to every row, or to none.');
  // No target follows the labels' padding, so nothing reads it.
  const length = ids.length > 0 ? labels.findLastIndex((label) => label !== IGNORED_LABEL) + 1 : 0;
  return { ids, labels: labels.subarray(0, length) };
}

function encodedPair(example: RowExample & { kind: "pair" | "chat" }, tokenizer: Tokenizer): Pair {
  const turns = turnsOf(example);
  const last = turns.findLastIndex(({ role }) => role === "assistant");
  const answer = last >= (example.kind === "chat" ? example.firstTarget : 0) ? turns[last].content : "";
  const asked = turns.slice(0, Math.max(0, last));
  // A lone question is given as `generate` gives it.
  const source =
    asked.length === 1 ? asked[0].content : asked.map(({ role, content }) => `${role}: ${content}`).join("\n");
  const { prefix, suffix } = sourceFrame(tokenizer);
  return {
    ids: new Int32Array([...prefix, ...tokenizer.encode(source), ...suffix]),
    labels: new Int32Array(answer.trim() === "" ? [] : [...tokenizer.encode(answer), tokenizer.stops[0]]),
    sourceEnd: suffix,
  };
}

function turnsOf(example: RowExample & { kind: "pair" | "chat" }): Message[] {
  if (example.kind === "chat") return example.messages;
  return [
    { role: "user", content: example.prompt },
    { role: "assistant", content: example.answer },
  ];
}

function cut(
  tokens: Int32Array,
  most: number,
  { report }: RowContext,
  end: readonly number[] = [],
  field = "data.seqLength",
): Int32Array {
  if (tokens.length <= most) return tokens;
  report(`had to be truncated to ${most} tokens. Raise ${field} to keep more.`);
  const kept = tokens.slice(0, most);
  if (end.length < most) kept.set(end, most - end.length);
  return kept;
}

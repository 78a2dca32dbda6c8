// What a row means, from the fields that it has.
import { didYouMean, InputError } from "../../errors.ts";
import { isRecord, preview } from "../../io/rows.ts";
import type { Objective } from "../options.ts";
import type { Message } from "../tokenizer.ts";
import { OTHER_INPUTS, type TokenRow, tokenRow } from "./token-row.ts";

export type Example =
  | { kind: "text"; pieces: AsyncIterable<string> | Iterable<string> }
  /** Without a chat template, `joiner` goes between the two. */
  | { kind: "pair"; prompt: string; joiner: string; answer: string }
  /** The messages before `firstTarget` are only context, even the assistant's. */
  | { kind: "chat"; messages: Message[]; firstTarget: number }
  | ({ kind: "ids" } & TokenRow);

/** Each shape is the fields that a row of it must have. */
const SHAPES = [["text"], ["input", "output"], ["instruction", "output"], ["prompt", "completion"], ["messages"]];
const FIELDS = [...SHAPES.flat(), "input_ids", "labels", ...OTHER_INPUTS];
const ROLES = ["system", "user", "assistant", "tool", "developer"];
const USE_A_SHAPE = 'A row needs "text", "input" and "output", "prompt" and "completion", "messages", or "input_ids".';

const spelling = (name: string): string => name.trim().toLowerCase();

export function isKnownField(name: string): boolean {
  return FIELDS.includes(spelling(name));
}

/** Undefined for a row with nothing in it. Messages leave the place to the caller. */
export function exampleOf(row: Record<string, unknown>, objective?: Objective): Example | undefined {
  const fields = knownFields(row);
  // Tokenizing a table adds this column and keeps those that it came from.
  if (fields.get("input_ids") != null)
    return { kind: "ids", ...tokenRow((name) => listIn(fields.get(name)), objective?.kind === "pair") };
  const present = SHAPES.filter((shape) => shape.every((name) => fields.has(name)));
  if (present.length === 0 && !fields.has("input_ids")) {
    const names = Object.keys(row).length > 0 ? `only ${preview(Object.keys(row))}` : "no fields";
    throw new InputError(`the row has ${names}. ${USE_A_SHAPE} Rename its fields, or give the file a header.`);
  }
  // Table libraries write null for a column that a row lacks.
  const filled = present.filter((shape) => shape.some((name) => fields.get(name) != null));
  const [shape, rival] = [...new Set(filled.map((shape) => shape.at(-1)))];
  if (rival)
    throw new InputError(`the row has both "${shape}" and "${rival}". Remove the one that is not to be learnt.`);

  const text = (name: string): string => textIn(fields.get(name), `"${name}"`);
  const messages = (name: string): Message[] => messagesIn(listIn(fields.get(name)), name);
  switch (shape) {
    case "text":
      return text("text").trim() === "" ? undefined : { kind: "text", pieces: [text("text")] };
    case "messages":
      return { kind: "chat", messages: messages("messages"), firstTarget: 0 };
    case "output": {
      const prompt = [text("instruction"), text("input")].filter((part) => part !== "").join("\n\n");
      return { kind: "pair", prompt, joiner: " ", answer: text("output") };
    }
    case "completion": {
      if (!Array.isArray(fields.get("prompt"))) {
        return { kind: "pair", prompt: text("prompt"), joiner: "", answer: text("completion") };
      }
      const context = messages("prompt");
      return { kind: "chat", messages: [...context, ...messages("completion")], firstTarget: context.length };
    }
  }
}

function knownFields(row: Record<string, unknown>): Map<string, unknown> {
  const fields = new Map<string, unknown>();
  for (const written of Object.keys(row).filter(isKnownField)) {
    const name = spelling(written);
    if (fields.has(name)) throw new InputError(`the row has two fields named "${name}". Rename one.`);
    fields.set(name, row[written]);
  }
  return fields;
}

/** A table's cell holds a list as JSON. */
export function listIn(value: unknown): unknown {
  if (typeof value !== "string") return value;
  try {
    const parsed: unknown = value.trim() === "" ? undefined : JSON.parse(value);
    return parsed == null || Array.isArray(parsed) ? parsed : value;
  } catch {
    return value;
  }
}

/** The answer to a sum is often saved as a number. */
function textIn(value: unknown, name: string): string {
  if (typeof value === "object" && value !== null)
    throw new InputError(`${name} is ${preview(value)}. It must be text.`);
  return String(value ?? "");
}

function messagesIn(list: unknown, field: string): Message[] {
  const such = '{"role": "user", "content": "Hello"}';
  if (list == null) return [];
  if (!Array.isArray(list)) {
    throw new InputError(`"${field}" is ${preview(list)}. It must be a JSON list of messages, such as [${such}].`);
  }
  return list.map((message: unknown, index) => {
    const name = `${field}[${index}]`;
    if (isRecord(message) && Array.isArray(message.tool_calls) && message.tool_calls.length > 0) {
      throw new InputError(`${name} has "tool_calls", which are not read. Write them into its "content".`);
    }
    if (!isRecord(message) || typeof message.role !== "string" || !("content" in message)) {
      throw new InputError(`${name} is ${preview(message)}. It must have a role and content, as in ${such}.`);
    }
    const role = spelling(message.role);
    if (!ROLES.includes(role))
      throw new InputError(`${name} has the role ${preview(role)}. ${didYouMean(role, ROLES)}`);
    // OpenAI's format also allows a list of parts.
    const parts: unknown[] = Array.isArray(message.content) ? message.content : [message.content];
    const texts = parts.map((part) =>
      textIn(isRecord(part) && part.type === "text" ? part.text : part, `${name}.content`),
    );
    return { role, content: texts.join("") };
  });
}

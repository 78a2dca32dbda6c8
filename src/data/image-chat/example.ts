// What a row with images means. Its many spellings are turned into one that the text reader knows.
import { InputError } from "../../errors.ts";
import { isRecord, preview } from "../../io/rows.ts";
import { type Example, exampleOf, isKnownField, listIn } from "../text/example.ts";
import { counted } from "../text/findings.ts";
import type { Message } from "../tokenizer.ts";
import { MARK, spellsImageToken, withImageTokens } from "./marks.ts";

export type ImageExample = (Example & { kind: "chat" | "ids" }) & {
  /** As they were written. */
  paths: string[];
  /** Ends a sentence that begins "3 of 10 rows". */
  doubt?: string;
};

const OWN_FIELDS = ["images", "image", "conversations", "videos", "video"];
const MESSAGE_LISTS = ["messages", "prompt", "completion"];
const LLAVA_ROLES = new Map(Object.entries({ human: "user", gpt: "assistant" }));
const NO_VIDEO = "Only text and still images are read.";
/** Holds the place of an image part. Nobody can have typed it. */
const PART = `<${crypto.randomUUID()}>`;

const spelling = (name: string): string => name.trim().toLowerCase();

export function isImageChatField(name: string): boolean {
  return isKnownField(name) || OWN_FIELDS.includes(spelling(name));
}

/** Undefined for a row with nothing in it. Messages leave the place to the caller. */
export function imageExampleOf(row: Record<string, unknown>): ImageExample | undefined {
  const field = (name: string): unknown =>
    listIn(Object.entries(row).find(([written]) => spelling(written) === name)?.[1]);
  if (itemsIn(field("videos") ?? field("video")).length > 0) throw new InputError(`the row has a video. ${NO_VIDEO}`);
  const listed = itemsIn(field("images") ?? field("image")).map(pathIn);

  const parts: (string | undefined)[] = [];
  const plain = Object.entries(row).map(([written, value]) => {
    const isLlava = spelling(written) === "conversations" && field("messages") == null;
    const name = isLlava ? "messages" : written;
    const list = isLlava || spelling(name) === "messages" ? listIn(value) : value;
    const hasMessages = MESSAGE_LISTS.includes(spelling(name)) && Array.isArray(list) && field("input_ids") == null;
    return [name, hasMessages ? list.map((message) => plainMessage(message, parts)) : value];
  });
  // Null comes first, so that an empty "messages" does not hide the conversations.
  const example = exampleOf(Object.fromEntries(plain.sort(([, a], [, b]) => Number(b == null) - Number(a == null))));
  if (!example) return undefined;
  if (example.kind === "ids") return { ...example, paths: listed };
  if (example.kind === "text") {
    throw new InputError('the row is plain text, but this model learns from chats. Give "messages", or "input_ids".');
  }
  const { messages, firstTarget } = example.kind === "chat" ? example : chatOf(example);
  const paths = parts.length > 0 ? pathsOfParts(parts, listed) : listed;
  return {
    kind: "chat",
    messages: withImageTokens(messages, paths.length, parts.length > 0 ? PART : MARK),
    firstTarget,
    paths,
    doubt: doubtAbout(messages, paths),
  };
}

function chatOf({ prompt, answer }: Example & { kind: "pair" }): Example & { kind: "chat" } {
  const user = { role: "user", content: prompt };
  return { kind: "chat", messages: [user, { role: "assistant", content: answer }], firstTarget: 0 };
}

/** Adds the path of each image part to `parts`, or undefined if it has none. What is malformed is left for `exampleOf`. */
function plainMessage(message: unknown, parts: (string | undefined)[]): unknown {
  if (!isRecord(message)) return message;
  const from = typeof message.from === "string" ? spelling(message.from) : undefined;
  const turn = from && "value" in message ? { role: LLAVA_ROLES.get(from) ?? from, content: message.value } : message;
  if (!Array.isArray(turn.content)) return turn;
  const content = turn.content.map((part: unknown) => {
    if (!isRecord(part) || part.type === "text") return part;
    const source = part.image ?? part.path ?? part.url ?? part.image_url ?? undefined;
    const type = part.type ?? (source === undefined ? undefined : "image");
    if (type == null && typeof part.text === "string") return part.text;
    if (type !== "image" && type !== "image_url")
      throw new InputError(`a message has the part ${preview(part)}. ${NO_VIDEO}`);
    if (spelling(String(turn.role)) === "assistant") {
      throw new InputError(
        "an assistant's message has an image, but the model only writes text. Move it to the user's.",
      );
    }
    parts.push(source === undefined ? undefined : pathIn(source));
    return PART;
  });
  return { ...turn, content };
}

/** Parts that name no file take the row's list in turn. */
function pathsOfParts(parts: readonly (string | undefined)[], listed: readonly string[]): string[] {
  const bare = parts.filter((path) => path === undefined).length;
  const isRepeated = bare === 0 && listed.length === parts.length;
  if (bare !== listed.length && !isRepeated) {
    throw new InputError(
      `the messages have ${counted(bare, "image part")} without a path, but "images" lists ${listed.length}. Give one for each.`,
    );
  }
  let next = 0;
  return parts.map((path) => path ?? listed[next++]);
}

function doubtAbout(messages: readonly Message[], paths: readonly string[]): string | undefined {
  if (paths.length === 0 && messages.some(({ role, content }) => role === "user" && content.includes(MARK))) {
    return `had ${MARK} but no image, so it is taken as text. List the files in "images".`;
  }
  if (messages.some(({ content }) => spellsImageToken(content))) {
    return `spelt out an image token, which is taken as text. Write ${MARK} where an image goes.`;
  }
}

/** OpenAI's format wraps a path as {url}, and the datasets library as {path}. */
function pathIn(source: unknown): string {
  const path = isRecord(source) ? (source.url ?? source.path) : source;
  if (typeof path !== "string" || path.trim() === "") {
    throw new InputError(`an image is ${preview(source)}. It must be the path of a PNG or JPEG file.`);
  }
  const local = path.trim().replace(/^file:\/\/(?=\/)(\/(?=[a-z]:))?/i, "");
  if (/^([a-z][\w+.-]+:\/\/|data:)/i.test(local)) {
    throw new InputError(
      `the image ${preview(path)} is a URL, and none is ever fetched. Save the file, and give its path.`,
    );
  }
  return local;
}

function itemsIn(value: unknown): unknown[] {
  if (value == null || value === "") return [];
  return Array.isArray(value) ? value : [value];
}

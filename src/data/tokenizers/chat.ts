import { InputError, messageOf } from "../../errors.ts";
import type { ChatTemplate, Message, Span, Tokenizer } from "../tokenizer.ts";
import { SETTINGS, type Settings, settingsFile } from "./files.ts";

/** Renders `settings.chat_template`, which may use the special tokens by their roles. */
export async function compileChat(name: string, settings: Settings): Promise<ChatTemplate | undefined> {
  const { chat_template: usual, tool_use_template: forTools, ...specialTokens } = settings;
  if (typeof usual !== "string") return undefined;
  const { parseTemplate, renderTemplate } = await import("../templates/render.ts");
  const templates = new Map<string, ReturnType<typeof parseTemplate>>();

  function render(variables: Record<string, unknown>, markGeneration?: (text: string) => string): string {
    // As in transformers, a tokenizer may have a second template for chats with tools.
    const source = String((variables.tools && forTools) || usual);
    // The fault is raised only here, so that a template we cannot read does not stop training on plain text.
    let template = templates.get(source);
    try {
      template ??= parseTemplate(source);
    } catch (error) {
      throw new InputError(
        `The chat template of ${name} cannot be read: ${messageOf(error)}. Correct it in chat_template.jinja.`,
      );
    }
    templates.set(source, template);
    try {
      return renderTemplate(template, { ...specialTokens, tools: null, documents: null, ...variables }, markGeneration);
    } catch (error) {
      throw new InputError(`The chat template of ${name} refused these messages: ${messageOf(error)}`);
    }
  }

  // The templates of some models that see images read only a list of parts, and print nothing for a plain text.
  const readsOnlyParts = !shows(EDGE) && shows([{ type: "text", text: EDGE }]);
  function shows(content: unknown): boolean {
    try {
      return render({ messages: [{ role: "user", content }], add_generation_prompt: false }).includes(EDGE);
    } catch {
      return false;
    }
  }
  const spelt = (messages: readonly Message[]): readonly object[] =>
    readsOnlyParts ? messages.map((each) => ({ ...each, content: [{ type: "text", text: each.content }] })) : messages;

  const chat: ChatTemplate = (messages, awaitsAnswer, variables) =>
    render({ ...variables, messages: spelt(messages), add_generation_prompt: awaitsAnswer });
  chat.withSpans = (messages, variables) =>
    withoutEdges(
      render({ ...variables, messages: spelt(messages), add_generation_prompt: false }, (text) => EDGE + text + EDGE),
    );
  const names = new Set(`${usual} ${forTools ?? ""}`.match(/\w+/g));
  chat.mentions = (key) => names.has(key);
  return chat;
}

/** Stands on each side of a `{% generation %}` block's text. Nobody can have typed it. */
const EDGE = `<${Math.random()}${Math.random()}>`;

function withoutEdges(marked: string): { text: string; spans: Span[] } {
  let text = "";
  const spans: Span[] = [];
  for (const [index, part] of marked.split(EDGE).entries()) {
    if (index % 2 === 1) spans.push([text.length, text.length + part.length]);
    text += part;
  }
  return { text, spans };
}

/** The tokenizer itself if it has a chat template, and otherwise one that writes "User: …\nAssistant: …<stop>". */
export async function withPlainChat(tokenizer: Tokenizer): Promise<Tokenizer> {
  if (tokenizer.chat) return tokenizer;
  const settings: Settings = {
    eos_token: tokenizer.decode(tokenizer.stops.slice(0, 1)),
    ...JSON.parse(tokenizer.files[SETTINGS] ?? "{}"),
    chat_template: plainTemplate(tokenizer.decode(tokenizer.prefix)),
  };
  return {
    ...tokenizer,
    chat: await compileChat(tokenizer.name, settings),
    files: { ...tokenizer.files, [SETTINGS]: settingsFile(settings) },
  };
}

/** The prompt stops at the colon, since the space after it is part of the answer's first token. */
function plainTemplate(prefix: string): string {
  return [
    prefix && `{{ ${JSON.stringify(prefix)} }}`,
    "{% for message in messages %}",
    "{{ (message['role'] | capitalize) + ': ' + message['content'] }}",
    "{% if message['role'] == 'assistant' %}{{ eos_token }}{% else %}{{ '\\n' }}{% endif %}",
    "{% endfor %}",
    "{% if add_generation_prompt %}Assistant:{% endif %}",
  ].join("");
}

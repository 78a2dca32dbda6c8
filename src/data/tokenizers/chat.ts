import { InputError, messageOf } from "../../errors.ts";
import type { Tokenizer } from "../tokenizer.ts";
import { SETTINGS, type Settings, settingsFile } from "./files.ts";

/** Llama 3.2's template prints today's date unless it is given one, and then no run could resume the next day. */
const FIXED_DATE = { date_string: "26 Jul 2024" };

/** Renders `settings.chat_template`, which may use the special tokens by their roles. */
export async function compileChat(name: string, settings: Settings): Promise<Tokenizer["chat"]> {
  const { chat_template: source, ...specialTokens } = settings;
  if (typeof source !== "string") return undefined;
  const { Template } = await import("@huggingface/jinja");
  let template: InstanceType<typeof Template> | undefined;
  return (messages, awaitsAnswer) => {
    // Parsed on first use, so that a template we cannot read does not stop training on plain text.
    try {
      template ??= new Template(source);
    } catch (error) {
      throw new InputError(
        `The chat template of ${name} cannot be read: ${messageOf(error)}. Correct it in chat_template.jinja.`,
      );
    }
    try {
      return template.render({
        ...FIXED_DATE,
        ...specialTokens,
        messages,
        tools: null,
        add_generation_prompt: awaitsAnswer,
      });
    } catch (error) {
      throw new InputError(`The chat template of ${name} refused these messages: ${messageOf(error)}`);
    }
  };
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

// Gathers what a folder says of its tokenizer, in any of the places that transformers has used over the years.
import type { z } from "zod";
import { InputError } from "../../errors.ts";
import type { Store } from "../../io/store/store.ts";
import { readText } from "../../io/text/text.ts";
import { SETTINGS, type Settings, specialToken } from "./files.ts";
import { type Generation, readGeneration, stopsIn } from "./generation.ts";
import { readGpt2Files } from "./gpt2-files.ts";
import { type Config, configSchema, type Definition, definitionSchema, readChecked, vocabOf } from "./schema.ts";

export const TEMPLATE = "chat_template.jinja";
export const TOOL_TEMPLATE = "additional_chat_templates/tool_use.jinja";
/** Where processors kept theirs before there was a file of Jinja. */
export const PROCESSOR_TEMPLATE = "chat_template.json";
export const SPECIAL_TOKENS = "special_tokens_map.json";
/** For a tokenizer whose files name no end token. GPT-2's is one. */
const USUAL_ENDS = ["<|endoftext|>", "</s>", "<|end_of_text|>", "<|im_end|>", "<eos>", "[EOS]", "[SEP]"];
const ROLES = ["bos_token", "eos_token", "unk_token", "pad_token", "mask_token", "cls_token", "sep_token"] as const;
/** BERT's files name no roles, and leave them to its class in transformers, which we do not save. */
const BERT_ROLES = {
  unk_token: "[UNK]",
  pad_token: "[PAD]",
  mask_token: "[MASK]",
  cls_token: "[CLS]",
  sep_token: "[SEP]",
};

/** `folder` is empty or ends with a separator. */
export type Source = { folder: string } & ({ definition: string } | { vocab: string; merges: string });

export interface Description {
  /** The main file, for messages. */
  path: string;
  definition: Definition;
  settings: Settings;
  stops: number[];
  generation?: Generation;
}

export async function readDescription(store: Store, source: Source): Promise<Description> {
  const { folder } = source;
  const optional = async <Value>(name: string, schema: z.ZodType<Value>) =>
    (await store.stat(folder + name)) && readChecked(store, folder + name, schema);
  const config: Config = (await optional(SETTINGS, configSchema)) ?? {};
  const specials = await optional(SPECIAL_TOKENS, configSchema);
  const generation = await readGeneration(store, folder);
  const path = "definition" in source ? source.definition : source.vocab;
  const definition =
    "definition" in source
      ? await readChecked(store, path, definitionSchema)
      : await readGpt2Files(store, source, config);

  // transformers gives every T5 these stages, whatever its file says. Flan-T5's would keep a space before a sentinel.
  if (/^T5Tokenizer(Fast)?$/.test(config.tokenizer_class ?? "") && definition.pre_tokenizer?.type === "Metaspace") {
    definition.pre_tokenizer = {
      type: "Sequence",
      pretokenizers: [{ type: "WhitespaceSplit" }, definition.pre_tokenizer],
    };
  }

  const added = definition.added_tokens;
  for (const [id, token] of Object.entries(config.added_tokens_decoder ?? {})) {
    if (!added.some(({ content }) => content === token.content)) added.push({ id: Number(id), ...token });
  }
  const ids = vocabOf(definition);
  for (const { content, id } of added) ids.set(content, id);
  const extraStops = [...(config.extra_eos_token_ids ?? []), ...stopsIn(generation)];

  const settings = usualRoles(definition);
  for (const role of ROLES) {
    const token = config[role] || specials?.[role] || (role === "eos_token" && guessEnd(ids, extraStops[0]));
    if (!token) continue;
    // As in transformers, a token with a role is never split, and gets a new id if it has none.
    const id = ids.get(token) ?? ids.size;
    if (!added.some(({ content }) => content === token)) added.push(specialToken(token, id));
    ids.set(token, id);
    settings[role] = token;
  }
  const end = ids.get(String(settings.eos_token));
  if (settings.eos_token === undefined || end === undefined) {
    throw new InputError(
      `${path} has no token to end a document with. Name one in ${folder}${SETTINGS}, as in {"eos_token": "</s>"}.`,
    );
  }

  const stops = [...new Set([end, ...extraStops])];
  if (stops.length > 1) settings.extra_eos_token_ids = stops.slice(1);
  const optionalText = async (name: string) => (await store.stat(folder + name)) && readText(store, folder + name);
  const template = (await optionalText(TEMPLATE)) ?? templateIn(config, "default");
  const forTools = (await optionalText(TOOL_TEMPLATE)) ?? templateIn(config, "tool_use");
  settings.chat_template = template || templateIn(await optional(PROCESSOR_TEMPLATE, configSchema), "default");
  if (forTools) settings.tool_use_template = forTools;
  return { path, definition, settings, stops, generation };
}

/** The roles that the names of its added tokens give away. */
export function usualRoles({ added_tokens }: Definition): Settings {
  const isAdded = ([, token]: [string, string]): boolean => added_tokens.some(({ content }) => content === token);
  return Object.fromEntries(Object.entries(BERT_ROLES).filter(isAdded));
}

function guessEnd(ids: Map<string, number>, stop: number | undefined): string | undefined {
  return [...ids].find(([, id]) => id === stop)?.[0] ?? USUAL_ENDS.find((token) => ids.has(token));
}

/** A config has one template, which is the default, or a list of named ones. */
export function templateIn(config: Config | undefined, wanted: "default" | "tool_use"): string | undefined {
  const templates = config?.chat_template;
  const named = Array.isArray(templates) ? templates : [{ name: "default", template: templates }];
  return named.find(({ name }) => name === wanted)?.template || undefined;
}

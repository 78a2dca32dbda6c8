/**
 * A tokenizer as GGUF metadata: a name and a type for each row of the embedding, the special ids, and the chat template.
 * llama.cpp reads no other file, so without these it could neither begin a turn as the model learnt to, nor end one.
 */
import { type Tokenizer, tryRender } from "../../data/tokenizer.ts";
import { DEFINITION, SETTINGS } from "../../data/tokenizers/files.ts";
import { templateIn } from "../../data/tokenizers/read.ts";
import { type Config, configSchema, type Definition, definitionSchema } from "../../data/tokenizers/schema.ts";
import { InputError } from "../../errors.ts";
import type { GgufMetadata } from "../../io/tensors/gguf.ts";
import { range } from "../../util/math.ts";
import { BYTE_TOKEN, type TokenizerKind, tokenizerKind } from "./tokenizer-kinds.ts";

/** Control and user-defined tokens are never split, and only the second kind is printed. */
const TOKEN_TYPES = { normal: 1, unknown: 2, control: 3, userDefined: 4, unused: 5, byte: 6 };

/** The keys that name a token at which generation stops: the end of a sequence, of a turn and of a message. */
const STOP_KEYS = ["eos", "eot", "eom"];

/** Roles that a template may use here, and that llama.cpp does not give it. It gives bos_token and eos_token. */
const OTHER_ROLES = ["unk_token", "pad_token", "mask_token", "cls_token", "sep_token"] as const;

interface Token {
  name: string;
  type: number;
}

/** `rows` is the size of the model's vocabulary, which may have spare rows beyond the tokenizer's. */
export function ggufVocabulary(tokenizer: Tokenizer, rows: number): { metadata: GgufMetadata; warnings: string[] } {
  const { vocab, prefix, stops } = tokenizer;
  if (vocab > rows) throw new InputError(`it has ${vocab} tokens, but the model has only ${rows}`);
  if (prefix.length > 1) throw new InputError(`it starts a text with ${prefix.length} tokens, and llama.cpp with one`);
  const reachable = stops.filter((id) => id < rows);
  if (reachable.length > STOP_KEYS.length) {
    throw new InputError(`it has ${reachable.length} stop tokens, and a GGUF file can name only ${STOP_KEYS.length}`);
  }
  const definition = definitionSchema.parse(JSON.parse(tokenizer.files[DEFINITION]));
  const settings = configSchema.parse(JSON.parse(tokenizer.files[SETTINGS]));
  const addsBos = startsWithBos(tokenizer);
  const kind = tokenizerKind(definition, addsBos && tokenizer.chat !== undefined);
  const tokens = tokensOf(definition, kind, rows);
  const idOf = (token: unknown): number | undefined => (typeof token === "string" ? tokenizer.idOf(token) : undefined);
  const { scores } = kind;
  const own: GgufMetadata = {
    model: kind.model,
    pre: kind.pre,
    tokens: tokens.map(({ name }) => name),
    token_type: Int32Array.from(tokens, ({ type }) => type),
    merges: kind.merges,
    scores: scores && Float32Array.from(tokens, ({ name }) => scores.get(name) ?? 0),
    add_space_prefix: kind.addsSpace,
    // Without this key, llama.cpp would take an arbitrary token.
    bos_token_id: prefix[0] ?? idOf(settings.bos_token) ?? stops[0],
    ...Object.fromEntries(reachable.map((id, index) => [`${STOP_KEYS[index]}_token_id`, id])),
    unknown_token_id: idOf(settings.unk_token),
    padding_token_id: idOf(settings.pad_token),
    add_bos_token: addsBos,
    add_eos_token: false,
  };
  const metadata = {
    ...Object.fromEntries(Object.entries(own).map(([key, value]) => [`tokenizer.ggml.${key}`, value])),
    "tokenizer.chat_template": withRoles(templateIn(settings, "default"), settings),
    "tokenizer.chat_template.tool_use": withRoles(templateIn(settings, "tool_use"), settings),
  };
  return { metadata, warnings: kind.warnings };
}

function tokensOf({ added_tokens, model }: Definition, kind: TokenizerKind, rows: number): Token[] {
  const tokens = range(rows).map((id): Token => ({ name: `[PAD${id}]`, type: TOKEN_TYPES.unused }));
  for (const [name, id] of kind.ids) {
    tokens[id] = {
      name,
      type: kind.model === "llama" && BYTE_TOKEN.test(name) ? TOKEN_TYPES.byte : TOKEN_TYPES.normal,
    };
  }
  for (const { id, content, special } of added_tokens) {
    const type = content === model.unk_token ? "unknown" : special ? "control" : "userDefined";
    // llama.cpp reads names as C strings, which end at a zero byte. That byte is the stop of our byte tokenizer.
    tokens[id] = { name: content.replaceAll("\0", "<0x00>"), type: TOKEN_TYPES[type] };
  }
  const seen = new Set<string>();
  for (const { name } of tokens) {
    if (seen.has(name)) throw new InputError(`two of its tokens are named ${name}, which llama.cpp does not allow`);
    seen.add(name);
  }
  return tokens;
}

/**
 * llama.cpp has one switch for the beginning-of-sequence (BOS) token, for raw prompts and chats alike. We give a chat
 * just what its template writes, so a model whose template writes no BOS has been trained without one.
 */
function startsWithBos({ prefix, chat, encode }: Tokenizer): boolean {
  const text = tryRender(chat, [{ role: "user", content: "Hello" }], true);
  return prefix.length > 0 && (text === undefined || encode(text)[0] === prefix[0]);
}

function withRoles(template: string | undefined, settings: Config): string | undefined {
  const used = OTHER_ROLES.filter((role) => settings[role] && template?.includes(role));
  return template && used.map((role) => `{% set ${role} = ${JSON.stringify(settings[role])} %}`).join("") + template;
}

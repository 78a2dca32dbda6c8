// The two files that every tokenizer is saved as, whatever it was read from.
import { BYTES, byteName } from "./bytes.ts";
import type { Definition } from "./schema.ts";

export const DEFINITION = "tokenizer.json";
export const SETTINGS = "tokenizer_config.json";

/** What we keep of tokenizer_config.json: special tokens by role, the chat templates and the stops. */
export type Settings = Record<string, string | readonly number[] | undefined>;

/** Keys are sorted, so that equal settings give equal text. */
export function settingsFile({ tool_use_template: forTools, ...settings }: Settings): string {
  const named = [
    { name: "default", template: settings.chat_template },
    { name: "tool_use", template: forTools },
  ];
  const all = {
    ...settings,
    // transformers takes several templates as a list.
    ...(forTools !== undefined && { chat_template: named.filter(({ template }) => template !== undefined) }),
    // The class that follows tokenizer.json to the letter, in transformers 4 and 5. Others rebuild parts of it.
    tokenizer_class: "PreTrainedTokenizerFast",
    clean_up_tokenization_spaces: false,
    // transformers 4 would always add token_type_ids, which BERT reads and generate() refuses.
    model_input_names: ["input_ids", ...(settings.cls_token === "[CLS]" ? ["token_type_ids"] : []), "attention_mask"],
  };
  return `${JSON.stringify(all, [...Object.keys(all).sort(), "name", "template"], 2)}\n`;
}

/**
 * BPE with no merges: ASCII stands for itself, and all else falls back to its bytes. GPT-2's byte alphabet would
 * name the stop "Ā", and transformers would then turn that letter into a stop.
 */
export function byteFiles(added: readonly string[] = []): Record<string, string> {
  const definition = {
    version: "1.0",
    truncation: null,
    padding: null,
    added_tokens: [specialToken("\0", 0), ...added.map((token, index) => specialToken(token, BYTES + index))],
    normalizer: null,
    pre_tokenizer: null,
    post_processor: null,
    decoder: { type: "Sequence", decoders: [{ type: "ByteFallback" }, { type: "Fuse" }] },
    model: {
      type: "BPE",
      vocab: Object.fromEntries(Array.from({ length: BYTES }, (_, byte) => [byteName(byte), byte])),
      merges: [],
      byte_fallback: true,
    },
  };
  return { [DEFINITION]: `${JSON.stringify(definition)}\n`, [SETTINGS]: settingsFile({ eos_token: "\0" }) };
}

/** The text of tokenizer.json. Truncation and padding are left out: we apply neither, so transformers should not. */
export function definitionFile(definition: Definition): string {
  return `${JSON.stringify({ version: "1.0", truncation: null, padding: null, ...definition })}\n`;
}

/** If this defines our byte tokenizer, the special tokens that follow its bytes. */
export function tokensAfterBytes(definition: Definition): string[] | undefined {
  if (definition.model.merges?.length !== 0) return undefined;
  const added = definition.added_tokens.slice(1).map(({ content }) => content);
  return definitionFile(definition) === byteFiles(added)[DEFINITION] ? added : undefined;
}

export function specialToken(content: string, id: number) {
  return { id, content, single_word: false, lstrip: false, rstrip: false, normalized: false, special: true };
}

/**
 * Finds the tokenizer of llama.cpp's that cuts text as ours does. A tokenizer.json describes a pipeline of stages, but
 * a GGUF file can only name one of the pipelines that are compiled into llama.cpp. Under the wrong name a model still
 * runs, on tokens that it was never trained on. So each stage is compared, and a pipeline with no match is refused.
 */
import { BYTE_LETTERS } from "../../data/tokenizers/bytes.ts";
import { tokensAfterBytes } from "../../data/tokenizers/files.ts";
import { type Definition, type Stage, stagesOf, vocabOf } from "../../data/tokenizers/schema.ts";
import { InputError } from "../../errors.ts";

export interface TokenizerKind {
  /** llama.cpp calls byte-level BPE "gpt2", and SentencePiece's BPE "llama". */
  model: "gpt2" | "llama";
  /** The name of the pre-tokenizer, which cuts text into the words within which tokens merge. */
  pre: string;
  /** Each token's id, by its name in llama.cpp. */
  ids: Map<string, number>;
  /** Byte-level BPE's merges, best first. */
  merges?: string[];
  /** SentencePiece has no merges. It joins the pair of neighbours that makes the token with the highest score. */
  scores?: Map<string, number>;
  /** Whether SentencePiece puts a space before the text, and after each special token. */
  addsSpace?: boolean;
  warnings: string[];
}

/** Llama 3's and Qwen's regular expressions differ only in how many digits make a word. */
const wordsWith = (digits: string): string =>
  String.raw`Split((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|${digits}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)`;

/** `wholeWords` is BPE's ignore_merges: a word that is a token is taken as it is. */
const PRE_TOKENIZERS = [
  { name: "gpt-2", stages: "ByteLevel(words)", wholeWords: false },
  { name: "smollm", stages: "Digits(each) ByteLevel(words)", wholeWords: false },
  { name: "qwen2", stages: `${wordsWith(String.raw`\p{N}`)} ByteLevel()`, wholeWords: false },
  { name: "llama-bpe", stages: `${wordsWith(String.raw`\p{N}{1,3}`)} ByteLevel()`, wholeWords: true },
];

/** The two ways in which transformers spells SentencePiece's handling of spaces. */
const SPACE_BEFORE_EACH_PART = "Prepend(▁) Replace( ,▁)";
const SPACE_AT_THE_START = "Metaspace(▁,first)";

/** In SentencePiece, the name of the token for a byte. */
export const BYTE_TOKEN = /^<0x[0-9A-F]{2}>$/;

/** `isChat` says that prompts are chats, which start with a special token. */
export function tokenizerKind(definition: Definition, isChat: boolean): TokenizerKind {
  const { model, added_tokens: added } = definition;
  if (!model.merges) throw new InputError("it is not BPE, and only BPE is mapped to llama.cpp's tokenizers");
  const stripping = added.find(({ lstrip, rstrip }) => lstrip || rstrip);
  if (stripping) throw new InputError(`its token ${stripping.content} absorbs spaces, which a GGUF file cannot say`);
  if (tokensAfterBytes(definition)) {
    // Our bytes are byte-level BPE with no merges, so it does not matter where the words are cut.
    const ids = new Map(BYTE_LETTERS.map((letter, byte) => [letter, byte]));
    return { model: "gpt2", pre: "gpt-2", ids, merges: [], warnings: [] };
  }
  const merges = model.merges.map((merge) => (typeof merge === "string" ? merge : merge.join(" ")));
  return model.byte_fallback ? sentencePiece(definition, merges, isChat) : byteLevel(definition, merges);
}

function byteLevel(definition: Definition, merges: string[]): TokenizerKind {
  const [normalizer, stages] = pipelineOf(definition);
  const wholeWords = Boolean(definition.model.ignore_merges);
  const known = PRE_TOKENIZERS.find((each) => each.stages === stages && each.wholeWords === wholeWords);
  if (!known) {
    throw new InputError(
      `its pre-tokenizer, ${stages || "none"} with ignore_merges=${wholeWords}, is not GPT-2's, SmolLM's, Qwen's or Llama 3's`,
    );
  }
  // Qwen has NFC. It changes nothing in text as keyboards type it, so it is worth a warning but not a refusal.
  if (normalizer && normalizer !== "NFC") throw new InputError(`llama.cpp would skip its normalizer, ${normalizer}`);
  const skipsNfc =
    "llama.cpp does not normalise text to NFC, as this tokenizer does. A letter with a separate combining accent " +
    "gets other tokens there, unless you normalise the prompt first.";
  return { model: "gpt2", pre: known.name, ids: vocabOf(definition), merges, warnings: normalizer ? [skipsNfc] : [] };
}

function sentencePiece(definition: Definition, merges: string[], isChat: boolean): TokenizerKind {
  const stages = pipelineOf(definition).join(" ").trim();
  if (stages !== SPACE_BEFORE_EACH_PART && stages !== SPACE_AT_THE_START) {
    throw new InputError(`its stages, ${stages || "none"}, are not Llama 2's or Mistral's`);
  }
  if (definition.model.ignore_merges) throw new InputError("llama.cpp's SentencePiece has no ignore_merges");
  const ids = vocabOf(definition);
  if ([...ids.keys()].filter((token) => BYTE_TOKEN.test(token)).length < BYTE_LETTERS.length) {
    throw new InputError("it lacks the tokens of some bytes, which llama.cpp's SentencePiece needs");
  }
  checkEveryPairMerges(definition, ids, new Set(merges));
  // A token's score comes from the best merge that makes it, which in this order is the last to be entered.
  const scores = new Map(merges.map((merge, rank): [string, number] => [merge.replace(" ", ""), -rank]).reverse());
  const kind = { model: "llama", pre: "default", ids, scores } as const;
  if (stages === SPACE_BEFORE_EACH_PART) {
    // Such a token is looked for after the spaces have been added, whereas llama.cpp looks for it before.
    const late = definition.added_tokens.filter(({ normalized }) => normalized).map(({ content }) => content);
    const warning = `llama.cpp treats the spaces around ${late.join(", ")} in a prompt differently from this tokenizer.`;
    return { ...kind, addsSpace: true, warnings: late.length > 0 ? [warning] : [] };
  }
  // llama.cpp adds the space in both places or in neither. A chat starts with a special token, so it needs neither.
  const warning = isChat
    ? "In llama.cpp, chats get this tokenizer's tokens, but a raw prompt gets them only if you start it with a space."
    : "llama.cpp adds a space after each special token in a prompt, and before a leading space. This tokenizer does not.";
  return { ...kind, addsSpace: !isChat, warnings: [warning] };
}

/** SentencePiece joins any two tokens that spell a third. A list of merges means the same only if it has them all. */
function checkEveryPairMerges({ added_tokens }: Definition, ids: Map<string, number>, merges: Set<string>): void {
  const added = new Set(added_tokens.map(({ content }) => content));
  for (const token of ids.keys()) {
    if (added.has(token) || BYTE_TOKEN.test(token)) continue;
    for (let cut = 1; cut < token.length; cut++) {
      const [left, right] = [token.slice(0, cut), token.slice(cut)];
      if (!ids.has(left) || !ids.has(right) || merges.has(`${left} ${right}`)) continue;
      throw new InputError(`it has no merge of "${left}" and "${right}", which llama.cpp's SentencePiece would join`);
    }
  }
}

function pipelineOf({ normalizer, pre_tokenizer }: Definition): [normalizer: string, preTokenizer: string] {
  const inWords = (stages: Stage[]): string => stages.map(describe).join(" ");
  return [inWords(stagesOf(normalizer, "normalizers")), inWords(stagesOf(pre_tokenizer, "pretokenizers"))];
}

/** A stage with the settings that decide its tokens, as text that can be both compared and shown. */
function describe(stage: Stage): string {
  const pattern = Object.values(stage.pattern ?? {})[0];
  const settings: Record<string, unknown[]> = {
    ByteLevel: [stage.use_regex !== false && "words", stage.add_prefix_space && "add_prefix_space"],
    Digits: [stage.individual_digits && "each"],
    Split: [pattern, stage.behavior !== "Isolated" && stage.behavior, stage.invert && "invert"],
    Prepend: [stage.prepend],
    Replace: [pattern, stage.content],
    Metaspace: [stage.replacement, stage.prepend_scheme, stage.split !== false && "split"],
  };
  return Object.hasOwn(settings, stage.type) ? `${stage.type}(${settings[stage.type].filter(Boolean)})` : stage.type;
}

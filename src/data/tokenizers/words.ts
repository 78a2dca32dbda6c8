// Cuts text into the words within which tokens merge. The library's own pre-tokenizers differ from Python's on
// Unicode digits, spaces and letters, and ignore some settings, so only its regex translation is used.
import { SplitPreTokenizer } from "@huggingface/tokenizers";
import { z } from "zod";
import { InputError } from "../../errors.ts";
import { BYTE_LETTERS } from "./bytes.ts";
import { type Stage, stagesOf, unsupported } from "./schema.ts";

/** `isFirst` says that the text is the very start of what is being encoded. */
export type Cutter = (text: string, isFirst: boolean) => string[];

const GPT2_WORDS =
  /'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\p{White_Space}\p{L}\p{N}]+|\p{White_Space}+(?!\P{White_Space})|\p{White_Space}+/gu;
const WORD = String.raw`\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\p{Join_Control}`;
const WORDS_AND_SIGNS = new RegExp(String.raw`[${WORD}]+|[^${WORD}\p{White_Space}]+`, "gu");
const NOT_SPACES = /\P{White_Space}+/gu;
const PUNCTUATION = /[\p{P}!-/:-@[-`{-~]/gu;

const behaviorSchema = z.enum(["Isolated", "Removed", "MergedWithPrevious", "MergedWithNext", "Contiguous"]);
type Behavior = z.output<typeof behaviorSchema>;
const patternSchema = z.union([z.object({ Regex: z.string() }), z.object({ String: z.string() })]);

export function wordCutter(preTokenizer: Stage | null): Cutter {
  const cutters = stagesOf(preTokenizer, "pretokenizers").map(cutterFor);
  return (text, isFirst) =>
    cutters.reduce(
      (words, cut) =>
        words.length === 1 ? cut(words[0], isFirst) : words.flatMap((word, at) => cut(word, isFirst && at === 0)),
      [text],
    );
}

function cutterFor(stage: Stage): Cutter {
  switch (stage.type) {
    case "ByteLevel":
      return (text) => {
        const spaced = stage.add_prefix_space && !text.startsWith(" ") ? ` ${text}` : text;
        return (stage.use_regex === false ? [spaced] : (spaced.match(GPT2_WORDS) ?? [])).map(spellBytes);
      };
    case "Metaspace":
      return metaspace(stage);
    case "Split":
      return splitter(translate(stage.pattern), behaviorSchema.parse(stage.behavior), stage.invert === true);
    case "Digits":
      return splitter(/\p{N}/gu, stage.individual_digits ? "Isolated" : "Contiguous");
    case "Punctuation":
      return splitter(PUNCTUATION, behaviorSchema.parse(stage.behavior ?? "Isolated"));
    case "Whitespace":
      return splitter(WORDS_AND_SIGNS, "Removed", true);
    case "WhitespaceSplit":
      return splitter(NOT_SPACES, "Removed", true);
    case "BertPreTokenizer":
      return wordCutter({ type: "Sequence", pretokenizers: [{ type: "WhitespaceSplit" }, { type: "Punctuation" }] });
    default:
      throw unsupported(`the pre-tokenizer ${stage.type}`);
  }
}

/** SentencePiece writes each space as a mark, and may put one more before the text. */
function metaspace(stage: Stage): Cutter {
  const mark = String(stage.replacement ?? "▁");
  const scheme = stage.add_prefix_space === false ? "never" : (stage.prepend_scheme ?? "always");
  const split = splitter(translate({ String: mark }), "MergedWithNext");
  return (text, isFirst) => {
    let marked = text.replaceAll(" ", mark);
    if ((scheme === "always" || (scheme === "first" && isFirst)) && !marked.startsWith(mark)) marked = mark + marked;
    return stage.split === false ? [marked] : split(marked, isFirst);
  };
}

/** `behavior` says what becomes of each delimiter: a match or, with `invert`, the text between matches. */
function splitter(pattern: RegExp, behavior: Behavior, invert = false): Cutter {
  return (text) => {
    const words: string[] = [];
    let wasDelimiter: boolean | undefined;
    const add = (piece: string, isDelimiter: boolean) => {
      const joins =
        (behavior === "Contiguous" && isDelimiter === wasDelimiter) ||
        (behavior === "MergedWithPrevious" && isDelimiter && wasDelimiter === false) ||
        (behavior === "MergedWithNext" && !isDelimiter && wasDelimiter === true);
      if (joins) words[words.length - 1] += piece;
      else if (behavior !== "Removed" || !isDelimiter) words.push(piece);
      wasDelimiter = isDelimiter;
    };
    let end = 0;
    for (const match of text.matchAll(pattern)) {
      if (match.index > end) add(text.slice(end, match.index), invert);
      add(match[0], !invert);
      end = match.index + match[0].length;
    }
    if (end < text.length) add(text.slice(end), invert);
    return words.filter((word) => word !== "");
  };
}

/** From Oniguruma's dialect, which tokenizer.json uses, to JavaScript's. */
export function translate(given: unknown): RegExp {
  const pattern = patternSchema.parse(given);
  const source = "Regex" in pattern ? pattern.Regex : "";
  const refusal = (why: string) =>
    new InputError(`JavaScript would split text differently by the regex ${source}: ${why}. Use another tokenizer.`);
  // The library drops these without a word, though they change what matches.
  const syntax = source.replace(/\\[pP]\{[^}]*\}|\\[^G]/gs, "x").replace(/\[[^\]]*\]/g, "x");
  if (/[?*+]\+|\(\?>|\\G/.test(syntax)) throw refusal("it has a possessive quantifier, an atomic group or \\G");
  let regex: RegExp | null;
  try {
    regex = new SplitPreTokenizer({ type: "Split", pattern, behavior: "Isolated", invert: true }).pattern;
  } catch {
    regex = null;
  }
  if (!regex) throw refusal("its syntax has no counterpart");
  // The library folds case within ASCII only, and Unicode folds two more letters into it.
  const folded = regex.source.replaceAll("[sS]", "[sS\u017f]").replaceAll("[kK]", "[kK\u212a]");
  return source.includes("(?i:") && !/\[(?:sS|kK)\]/.test(source) ? new RegExp(folded, regex.flags) : regex;
}

const utf8 = new TextEncoder();

function spellBytes(word: string): string {
  let spelled = "";
  for (let at = 0; at < word.length; at++) {
    const code = word.charCodeAt(at);
    if (code >= 0x80) return spelled + Array.from(utf8.encode(word.slice(at)), (byte) => BYTE_LETTERS[byte]).join("");
    spelled += BYTE_LETTERS[code];
  }
  return spelled;
}

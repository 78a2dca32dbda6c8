// Puts our own code in place of the library's normalizers that differ from Python's.
import { type Normalizer, SequenceNormalizer } from "@huggingface/tokenizers";
import { charsmapNormalizer } from "./charsmap.ts";
import { type Stage, stageSchema } from "./schema.ts";

const UNSEEN = /(?![\t\n\r])[\p{Cc}\p{Cf}\p{Co}\ufffd]/gu;
const IDEOGRAPHS =
  /[\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\u{20000}-\u{2a6df}\u{2a700}-\u{2b81f}\u{2b920}-\u{2ceaf}\u{2f800}-\u{2fa1f}]/gu;

export function correctNormalizer(normalizer: Normalizer | null): void {
  if (!normalizer) return;
  if (normalizer instanceof SequenceNormalizer) normalizer.normalizers.forEach(correctNormalizer);
  const stage = stageSchema.parse(normalizer.config);
  if (stage.type === "Precompiled") normalizer.normalize = charsmapNormalizer(stage.precompiled_charsmap);
  if (stage.type === "BertNormalizer") normalizer.normalize = (text) => normalizeAsBert(text, stage);
}

/** The library misses the ideographs above U+FFFF, and gives a word's last Σ its final form. */
function normalizeAsBert(given: string, stage: Stage): string {
  let text = given;
  if (stage.clean_text) text = text.replace(UNSEEN, "").replace(/\p{White_Space}/gu, " ");
  if (stage.handle_chinese_chars) text = text.replace(IDEOGRAPHS, " $& ");
  if (stage.strip_accents ?? stage.lowercase) text = text.normalize("NFD").replace(/\p{Mn}/gu, "");
  return stage.lowercase ? text.replaceAll("Σ", "σ").toLowerCase() : text;
}

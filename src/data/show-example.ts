// Writes a sample out as the model sees it, so that a wrong template or a wrong column shows before any training.
import { count } from "../io/format.ts";
import { IGNORED_LABEL, type Sample } from "./dataset.ts";
import type { Tokenizer } from "./tokenizer.ts";

/** In characters. A longer run of context or of targets loses its middle. */
const MAX_RUN_LENGTH = 800;

/** A decoder's sample. Nothing comes before the first token of a document, so that is never a target. */
export function showNextTokens({ ids, labels, starts = [] }: Sample, tokenizer?: Tokenizer): string {
  return showTokens(ids, (at) => at > 0 && !starts.includes(at) && labels[at] !== IGNORED_LABEL, tokenizer);
}

/** An encoder's sample, and then the same with the hidden tokens put back. */
export function showMasked({ ids, labels }: Sample, tokenizer?: Tokenizer): string {
  const isTarget = (at: number): boolean => labels[at] !== IGNORED_LABEL;
  const original = Array.from(ids, (id, at) => (isTarget(at) ? labels[at] : id));
  return `input:  ${showTokens(ids, () => false, tokenizer)}\ntarget: ${showTokens(original, isTarget, tokenizer)}`;
}

export function showPair({ ids, labels }: Sample, tokenizer?: Tokenizer): string {
  const target = Array.from(labels).filter((label) => label !== IGNORED_LABEL);
  return `source: ${showTokens(ids, () => false, tokenizer)}\ntarget: ${showTokens(target, () => true, tokenizer)}`;
}

/** Each run of targets stands between ⟦ and ⟧. Without a tokenizer, the ids stand for themselves. */
function showTokens(tokens: ArrayLike<number>, isTarget: (at: number) => boolean, tokenizer?: Tokenizer): string {
  const ids = Array.from(tokens);
  // A token's text can depend on those before it, so a run's is what it adds to the text so far.
  const textUpTo = (end: number): string =>
    tokenizer ? tokenizer.decode(ids.slice(0, end)).replace(/\ufffd+$/, "") : ids.slice(0, end).join(" ");
  let [shown, before] = ["", 0];
  for (const at of ids.keys()) {
    if (at + 1 < ids.length && isTarget(at + 1) === isTarget(at)) continue;
    const text = textUpTo(at + 1);
    const run = printable(text.slice(before));
    shown += isTarget(at) ? `⟦${run}⟧` : run;
    before = text.length;
  }
  return shown;
}

/** Control characters are spelt out, so that the data cannot move the terminal's cursor. */
function printable(text: string): string {
  const characters = [...text];
  const extra = characters.length - MAX_RUN_LENGTH;
  if (extra > 0) characters.splice(MAX_RUN_LENGTH / 2, extra, ` … ${count(extra)} characters … `);
  return characters
    .join("")
    .replace(/(?![\n\t])\p{Cc}/gu, (control) => `\\x${control.charCodeAt(0).toString(16).padStart(2, "0")}`);
}

// Turns the files into a spool of tokens, or finds the one that an earlier run made.
import { InputError, withContext } from "../../errors.ts";
import { chunksOf } from "../../io/streams.ts";
import { digestOf } from "../clips/fingerprint.ts";
import { IGNORED_LABEL } from "../dataset.ts";
import type { DataOptions } from "../options.ts";
import type { Tokenizer } from "../tokenizer.ts";
import { documentPieces } from "./documents.ts";
import { encodeAnswers, type Labelled } from "./encode-answers.ts";
import type { Example } from "./example.ts";
import { describe, Findings } from "./findings.ts";
import { MAX_PROMPTS, shortPromptOf } from "./prompts.ts";
import { type PlacedExample, readExamples, reporting } from "./read.ts";
import type { Sources } from "./sources.ts";
import { reopenSpool, type Shelf, type Spool, SpoolWriter, type Summary } from "./spool.ts";

/** Raise this when the same files would give other tokens, or the spool's layout changes. */
const CACHE_VERSION = 1;

/** A text document is spooled as its tokens, and any other row as its ids and then its labels. */
export async function tokenizeSources(found: Sources, kind: Example["kind"], options: DataOptions): Promise<Spool> {
  const shelf = await shelfFor(found, kind, options);
  const kept = shelf && (await reopenSpool(shelf));
  if (kept) return kept;

  const { sources, finish } = reporting(found, `Tokenizing ${found.path}`, options.onProgress);
  const findings = new Findings(found.path);
  const writer = new SpoolWriter(shelf);
  const summary: Omit<Summary, "warnings"> = { idle: [], targets: 0, prompts: [] };
  for await (const example of readExamples(sources, findings)) {
    if (example.kind === "text") {
      const tokenizer = tokenizerOf(options);
      for await (const { tokens, endsDocument, placeOf } of documentPieces(example, sources, tokenizer)) {
        const outside = tokens.findIndex((token) => token >= options.vocab);
        if (outside >= 0) throw new InputError(`${placeOf(outside)}: ${beyondVocabulary(tokens[outside], options)}`);
        await writer.add(tokens, endsDocument);
      }
      continue;
    }
    const { ids, labels } = withContext(describe(example.place), () => encodeRow(example, options, findings));
    // Nothing comes before the first token, so its label is never a target.
    const targets = labels.subarray(1).filter((label) => label !== IGNORED_LABEL).length;
    summary.targets += targets;
    if (targets === 0) {
      findings.add(example.place, "had no target, and will not count.");
      summary.idle.push(writer.documents);
    }
    const text = shortPromptOf(example);
    if (text) summary.prompts = [...summary.prompts, { row: writer.documents, text }].slice(-MAX_PROMPTS);
    await writer.add(ids, false);
    await writer.add(labels, true);
  }
  const spool = await writer.finish({ ...summary, warnings: findings.warnings() });
  finish();
  return spool;
}

export function tokenizerOf({ path, tokenizer }: DataOptions): Tokenizer {
  if (tokenizer) return tokenizer;
  throw new InputError(`${path} is text, but there is no tokenizer. Set data.tokenizer, or give rows of "input_ids".`);
}

function encodeRow(
  example: Exclude<PlacedExample, { kind: "text" }>,
  options: DataOptions,
  findings: Findings,
): Labelled {
  const { vocab, seqLength } = options;
  const { ids, labels } = example.kind === "ids" ? example : encodeAnswers(example, tokenizerOf(options));
  for (const [field, tokens] of Object.entries({ input_ids: ids, labels })) {
    const outside = tokens.findIndex((token) => token >= vocab);
    if (outside < 0) continue;
    if (example.kind !== "ids") throw new InputError(beyondVocabulary(tokens[outside], options));
    throw new InputError(
      `${field}[${outside}] is ${tokens[outside]}, but the model's vocabulary has only ${vocab} tokens. Raise ` +
        "model.vocab above the largest token, or tokenize with the model's own tokenizer.",
    );
  }
  const most = seqLength + 1;
  if (ids.length > most) {
    findings.add(example.place, `had to be truncated to ${most} tokens. Raise data.seqLength to keep more.`);
  }
  if (example.kind === "ids" && example.isMasked) {
    findings.add(example.place, 'had zeros in "attention_mask", which is ignored. Save the rows without padding.');
  }
  return { ids: ids.subarray(0, most), labels: labels.subarray(0, most) };
}

function beyondVocabulary(token: number, options: DataOptions): string {
  const { name, vocab } = tokenizerOf(options);
  return (
    `the "${name}" tokenizer gives token ${token}, but the model's vocabulary has only ${options.vocab}. ` +
    `Raise model.vocab to ${vocab}.`
  );
}

/** Named by a digest of all that decides the tokens. That reads the files, but far faster than tokenizing them. */
async function shelfFor(found: Sources, kind: Example["kind"], options: DataOptions): Promise<Shelf | undefined> {
  const { cache, tokenizer, vocab, seqLength, onProgress } = options;
  if (!cache) return undefined;
  const { sources, finish } = reporting(found, `Reading ${found.path}`, onProgress);
  const parts: unknown[] = [sources.isFolder, vocab, kind === "text" ? 0 : seqLength];
  if (kind !== "ids") parts.push(tokenizer?.name, tokenizer?.prefix, tokenizer?.stops, tokenizer?.files);
  for (const { path, size } of sources.files) {
    parts.push(path);
    for await (const chunk of chunksOf(sources.store, path, size)) parts.push(await digestOf(chunk));
  }
  finish();
  const key = await digestOf(new TextEncoder().encode(JSON.stringify(parts)));
  return { cache, folder: `tokens/v${CACHE_VERSION}-${key.slice(0, 32)}` };
}

import type { Store } from "../io/store.ts";
import type { OpenedData } from "./dataset.ts";
import { isMegatron, openMegatron } from "./megatron/open.ts";
import { MOCK, mockTokens } from "./mock.ts";
import type { DataOptions } from "./options.ts";
import type { Example } from "./text/example.ts";
import { Findings } from "./text/findings.ts";
import { readExamples } from "./text/read.ts";
import { samplesOfRows } from "./text/rows.ts";
import { findSources, type Sources } from "./text/sources.ts";
import { tokenizerOf, tokenizeSources } from "./text/tokenize.ts";
import { splitText, windowsOf } from "./text/windows.ts";
import { withPlainChat } from "./tokenizers/open.ts";

/** The train and validation sets of a file or folder. Extensions decide how it is read, and fields what a row means. */
export async function openData(store: Store, options: DataOptions): Promise<OpenedData> {
  const { path, objective } = options;
  if (path === MOCK) return mockTokens(options);
  if (await isMegatron(store, path)) {
    const indexed = await openMegatron(store, options);
    return {
      ...(await windowsOf(indexed, options)),
      fingerprint: indexed.fingerprint,
      warnings: [],
      tokenizer: options.tokenizer,
      isTokenized: true,
      promptsAreChat: false,
    };
  }

  const sources = await findSources(store, path);
  const first = await firstExample(sources, options);
  const kind = first?.kind ?? "text";
  // Ids with no target can only be a text to corrupt.
  const isText = kind === "text" || (objective?.kind === "pair" && first?.kind === "ids" && !first.hasLabels);
  const needsTemplate = kind === "chat" && !objective && !tokenizerOf(options).chat;
  const tokenizer = needsTemplate ? await withPlainChat(tokenizerOf(options)) : options.tokenizer;
  const spool = await tokenizeSources(sources, { kind, isText }, { ...options, tokenizer });
  const samples = isText ? await windowsOf(splitText(spool, options), options) : samplesOfRows(spool, options);
  if (needsTemplate) samples.notes.push("The tokenizer has no chat template, so it is given a plain one.");
  return {
    ...samples,
    fingerprint: spool.fingerprint,
    warnings: [...sources.warnings, ...spool.summary.warnings],
    tokenizer,
    isTokenized: kind === "ids",
    promptsAreChat: !objective && (kind === "chat" || kind === "pair") && tokenizer?.chat !== undefined,
  };
}

async function firstExample(sources: Sources, { objective }: DataOptions): Promise<Example | undefined> {
  for await (const example of readExamples(sources, new Findings(sources.path), objective)) return example;
}

import { InputError } from "../errors.ts";
import { type Dataset, datasetOf, IGNORED_LABEL, type OpenedData, type Sample } from "./dataset.ts";
import { parseRow } from "./jsonl-row.ts";
import type { DataOptions } from "./options.ts";
import { splitEnds } from "./split.ts";

interface Row {
  sample: Sample;
  line: number;
  truncated: boolean;
  hasTarget: boolean;
  masked: boolean;
}

/** Rows that are already tokenized: one sample each, split in file order. */
export function openJsonl(text: string, options: DataOptions): OpenedData {
  const rows = readRows(text, options);
  const { trainEnd, validationEnd } = splitEnds(options.split, rows.length, 1);
  const train = rows.slice(0, trainEnd);
  if (!train.some((row) => row.hasTarget)) throw nothingToLearn(rows, options);
  return {
    train: datasetOfRows(train),
    validation: datasetOfRows(rows.slice(trainEnd, validationEnd)),
    warnings: warningsAbout(rows, options),
  };
}

function readRows(text: string, { path, seqLength, vocab }: DataOptions): Row[] {
  const rows: Row[] = [];
  for (const [index, content] of text.split("\n").entries()) {
    // Trimming also drops the byte-order marks that joining files leaves in the middle.
    const json = content.trim();
    if (json === "") continue;
    const line = index + 1;
    const { ids, labels, masked } = parseRow(json, `${path}, line ${line}`, vocab);
    const sample = { ids: ids.subarray(0, seqLength + 1), labels: labels.subarray(0, seqLength + 1) };
    // Nothing comes before the first token, so its label is never a target.
    const hasTarget = sample.labels.subarray(1).some((label) => label !== IGNORED_LABEL);
    rows.push({ sample, line, truncated: ids.length > sample.ids.length, hasTarget, masked });
  }
  return rows;
}

function datasetOfRows(rows: readonly Row[]): Dataset {
  return datasetOf(rows.length, (index) => rows[index].sample);
}

function nothingToLearn(rows: readonly Row[], { path, seqLength, split }: DataOptions): InputError {
  if (rows.some((row) => row.hasTarget)) {
    return new InputError(`${path}: no row with a target is in the train share of data.split="${split}". Raise it.`);
  }
  const truncation = rows.some((row) => row.truncated)
    ? ` Rows are cut to ${seqLength + 1} tokens, so raising data.seqLength may help.`
    : "";
  return new InputError(
    `${path}: no row has a target. A row needs a label other than ${IGNORED_LABEL} after its first token.${truncation}`,
  );
}

function warningsAbout(rows: readonly Row[], { path, seqLength }: DataOptions): string[] {
  const warn = (applies: (row: Row) => boolean, message: string): string[] => {
    const found = rows.filter(applies);
    if (found.length === 0) return [];
    return [`${path}: ${found.length} of ${rows.length} rows (first at line ${found[0].line}) ${message}`];
  };
  return [
    ...warn(
      (row) => row.truncated,
      `had to be truncated to ${seqLength + 1} tokens. Raise data.seqLength to keep more.`,
    ),
    ...warn((row) => !row.hasTarget, "had no target, and will not count."),
    ...warn((row) => row.masked, 'had zeros in "attention_mask", which is ignored. Save the rows without padding.'),
  ];
}

// Rows with labels: split in file order, and then one sample each, or several to a sample.
import { InputError } from "../../errors.ts";
import { count } from "../../io/format.ts";
import { range } from "../../kernels/kernel.ts";
import { type Dataset, datasetOf, IGNORED_LABEL } from "../dataset.ts";
import type { DataOptions } from "../options.ts";
import { pack } from "../packing.ts";
import { usableSplit } from "../split.ts";
import type { Labelled } from "./encode-answers.ts";
import { counted } from "./findings.ts";
import type { Spool } from "./spool.ts";
import { efficiencyOf, type Samples } from "./windows.ts";

export function samplesOfRows(spool: Spool, options: DataOptions): Samples {
  const { path, split, seqLength, packing } = options;
  const { ends, summary } = spool;
  const { trainEnd, validationEnd, hasGrown } = usableSplit(split, ends.length, { minTrain: 1, sampleSize: 1 });
  const idle = new Set(summary.idle);
  const startOf = (row: number): number => (row > 0 ? ends[row - 1] : 0);
  const lengthOf = (row: number): number => (ends[row] - startOf(row)) / 2;
  const rowAt = async (row: number): Promise<Labelled> => {
    const length = lengthOf(row);
    const words = new Int32Array(await spool.read(startOf(row), 2 * length));
    return { ids: words.subarray(0, length), labels: words.subarray(length) };
  };

  /** `filled` is how many of the samples' positions hold a token. */
  const part = (first: number, end: number): { dataset: Dataset; filled: number } => {
    const all = range(end - first).map((offset) => first + offset);
    const useful = all.filter((row) => !idle.has(row));
    const filledBy = (lengths: number[]): number => sum(lengths.map((length) => Math.min(length, seqLength)));
    if (!packing) {
      const dataset = datasetOf(useful.length > 0 ? all.length : 0, (index) => rowAt(first + index));
      return { dataset, filled: filledBy(all.map(lengthOf)) };
    }
    // A sample's last token is only a target, so it needs no position.
    const packs = pack(useful.map(lengthOf), seqLength + 1, Infinity).map((some) => some.map((index) => useful[index]));
    const dataset = datasetOf(packs.length, async (index) => joined(await Promise.all(packs[index].map(rowAt))));
    return { dataset, filled: filledBy(packs.map((rows) => sum(rows.map(lengthOf)))) };
  };

  const { dataset: train, filled } = part(0, trainEnd);
  if (train.size === 0) throw nothingToLearn(spool, options);
  const efficiency = efficiencyOf(filled, train.size, seqLength);
  const notes = [
    `${path}: ${counted(ends.length, "row")}, ${counted(startOf(ends.length) / 2, "token")}, ` +
      `${count(summary.targets)} of them targets.`,
  ];
  if (hasGrown) notes.push(`data.split="${split}" leaves no row for validation, so one is held out.`);
  if (packing) notes.push(`Packing efficiency: ${efficiency}, in ${counted(train.size, "training sequence")}.`);
  else if (2 * filled < train.size * seqLength) {
    notes.push(`Tokens fill ${efficiency} of the sequences, and the rest is padding. data.packing=true would use it.`);
  }
  return {
    train,
    validation: part(trainEnd, validationEnd).dataset,
    notes,
    prompts: [...new Set(summary.prompts.filter(({ row }) => row >= trainEnd).map(({ text }) => text))],
  };
}

function joined(rows: readonly Labelled[]): Labelled & { starts: number[] } {
  const length = sum(rows.map(({ ids }) => ids.length));
  const sample = { ids: new Int32Array(length), labels: new Int32Array(length), starts: [] as number[] };
  let start = 0;
  for (const { ids, labels } of rows) {
    sample.ids.set(ids, start);
    sample.labels.set(labels, start);
    sample.starts.push(start);
    start += ids.length;
  }
  return sample;
}

function nothingToLearn({ summary }: Spool, { path, seqLength, split }: DataOptions): InputError {
  if (summary.targets > 0) {
    return new InputError(`${path}: no row with a target is in the train share of data.split="${split}". Raise it.`);
  }
  return new InputError(
    `${path}: no row has a target. A row needs an answer, or a label other than ${IGNORED_LABEL} after its first ` +
      `token, within the ${seqLength + 1} tokens that are kept. If the prompts are longer, raise data.seqLength.`,
  );
}

function sum(values: readonly number[]): number {
  return values.reduce((total, value) => total + value, 0);
}

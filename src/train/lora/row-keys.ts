/** Dropout's masks follow from the seed, the step, and each row's place in the global batch, so no layout changes them. */
import { hash, randomKey } from "../../data/random.ts";
import { isTraining } from "../../graph/autodiff.ts";
import { moduleOf, type ShardingTable } from "../../graph/sharding.ts";
import { empty, oncePerTrace, transfer } from "../../graph/trace.ts";
import { type Range, range } from "../../kernels/kernel.ts";
import type { BatchShape } from "../../models/family.ts";
import type { RowKeys } from "./wrap.ts";

/** `chunks` are the tokens of each sequence that this rank holds. */
export function rowKeysFor(
  seed: number,
  shape: BatchShape,
  chunks: readonly Range[],
  { splits }: ShardingTable,
): RowKeys {
  const { sequences, length, stream } = shape;
  const positions = chunks.flatMap(({ start, count }) => range(count).map((offset) => start + offset));
  return (layer, rows) => {
    if (!isTraining()) return undefined;
    // A layer inside a block that is cut sees all the batch's tokens, and one outside only the stream's. Any other
    // rows, such as a DiT's samples or text, are whole on every rank that has their sequence.
    const split = splits[moduleOf(layer)];
    const tokens = split ? { start: 0, count: sequences * length } : stream;
    const isTokens = split !== "cross" && rows === tokens.count;
    const placeOf = (row: number): [sequence: number, index: number] =>
      isTokens
        ? [Math.floor((tokens.start + row) / length), positions[(tokens.start + row) % length]]
        : [Math.floor((row * sequences) / rows), row % (rows / sequences)];

    return oncePerTrace(`the keys of ${rows} ${isTokens ? "tokens" : "rows"}`, () => {
      const keys = empty("dropout's keys", [rows], "u32");
      transfer({
        name: "input dropout's keys",
        reads: [],
        writes: [keys],
        run(_, { inputs }) {
          const [step, firstSequence] = inputs.place;
          const ofSequence = range(sequences).map((offset) => randomKey(seed, "dropout", step, firstSequence + offset));
          return [Uint32Array.from(range(rows).map(placeOf), ([sequence, index]) => hash(ofSequence[sequence], index))];
        },
      });
      return keys;
    });
  };
}

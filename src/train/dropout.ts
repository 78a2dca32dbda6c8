/**
 * The random keys behind every dropout, a model's and LoRA's. A row's mask follows from the seed, the step and that
 * row's place in the global batch. It does not depend on which rank holds the row, so every parallel layout drops the
 * same values, and so does a resumed run.
 */
import { hash, randomKey } from "../data/random.ts";
import { isTraining } from "../graph/autodiff.ts";
import { Operands } from "../graph/operands.ts";
import type { AttentionDropout } from "../graph/ops/attention.ts";
import { dropout } from "../graph/ops/dropout.ts";
import type { Primitives } from "../graph/primitives.ts";
import { isUncut, type ShardingTable, splitOf } from "../graph/sharding.ts";
import { isShard } from "../graph/shards.ts";
import { rowsOf, type Tensor, widthOf } from "../graph/tensor.ts";
import { countInTrace, currentOrigin, derivedInput, oncePerTrace } from "../graph/trace.ts";
import type { WeightSpec } from "../graph/weights.ts";
import type { BatchShape } from "../models/architecture.ts";
import { ownChunks } from "../parallel/context/context.ts";
import type { Mesh } from "../parallel/mesh.ts";
import { range } from "../util/math.ts";

/** Some of the rows of a micro-batch, in which each sequence has the same number of rows. */
interface RowsHeld {
  start: number;
  count: number;
  /** How many rows the whole micro-batch has. */
  total: number;
  /** Whether they are the sequences' tokens, which context parallelism cuts. */
  areTokens: boolean;
}

export class DropoutKeys {
  constructor(
    private readonly seed: number,
    private readonly shape: BatchShape,
    private readonly mesh: Mesh,
    private readonly table: ShardingTable,
  ) {}

  /**
   * The keys for the input of a linear layer, in training. Under sequence parallelism, a layer inside a tensor-parallel
   * block sees all the micro-batch's tokens, and a layer outside sees only this rank's part of them, the `stream`. Rows
   * that are not tokens, such as one for each sample or an image's patches, are whole on every rank.
   */
  ofLayerInput(layer: WeightSpec, rows: number): Tensor | undefined {
    if (!isTraining()) return undefined;
    const { sequences, length, stream } = this.shape;
    const split = splitOf(this.table, layer);
    const tokens = { ...(split ? { start: 0, count: sequences * length } : stream), total: sequences * length };
    const areTokens = split !== "cross" && !isUncut(this.table, layer) && rows === tokens.count;
    return this.keysOf({ ...(areTokens ? tokens : { start: 0, count: rows, total: rows }), areTokens });
  }

  /**
   * Dropout acts on the residual stream, of which sequence parallelism gives each rank an equal part. If the sharding
   * table lists its name as "output", it acts inside a tensor-parallel block, where a rank has some columns of all rows.
   */
  withDropout(inner: Primitives): Primitives {
    const { sequences, length } = this.shape;
    const tp = this.mesh.along("tp");
    const drop = (x: Tensor, name: string, rate: number): Tensor => {
      const isInBlock = splitOf(this.table, { name }) === "output";
      const { size, index } = this.mesh.layout.sp && !isInBlock ? tp : { size: 1, index: 0 };
      const [count, total] = [rowsOf(x), size * rowsOf(x)];
      const startsWithBatch = x.shape.length > 2 ? x.shape[0] === sequences : total % sequences === 0;
      new Operands("dropout").require(startsWithBatch, `the batch of ${sequences} as its input's first dimension`, x);
      const keys = this.keysOf({ start: index * count, count, total, areTokens: total === sequences * length });
      // A layer's calls are numbered, so that each has a mask of its own on whichever rank the layer runs.
      const { label } = currentOrigin();
      const key = randomKey(0, "dropout", label, countInTrace(`dropout in ${label}`));
      return dropout(x, { rate, scale: 1, key, firstColumn: isInBlock ? tp.index * widthOf(x) : 0 }, keys);
    };
    return { ...inner, dropout: (name, rate) => (x) => (isTraining() ? drop(x, name, rate) : x) };
  }

  /** Dropout on the probabilities of an attention with these queries, in training. */
  ofAttention(rate: number, q: Tensor, headDim: number): AttentionDropout | undefined {
    if (rate === 0 || !isTraining()) return undefined;
    const { sequences } = this.shape;
    const sequenceKeys = this.keysOf({ start: 0, count: sequences, total: sequences, areTokens: false });
    const { label } = currentOrigin();
    const key = randomKey(0, "attention dropout", label, countInTrace(`attention dropout in ${label}`));
    const firstHead = isShard(q) ? (this.mesh.along("tp").index * widthOf(q)) / headDim : 0;
    return { rate, sequenceKeys, key, firstHead };
  }

  private keysOf({ start, count, total, areTokens }: RowsHeld): Tensor {
    const { sequences, positions } = this.shape;
    return oncePerTrace(`the keys of ${count} of ${total} ${areTokens ? "tokens" : "rows"}`, () => {
      const chunks = ownChunks(this.mesh.along("cp"), positions);
      const ownPositions = chunks.flatMap((chunk) => range(chunk.count).map((offset) => chunk.start + offset));
      const placeOf = (row: number): [sequence: number, index: number] => {
        const index = (start + row) % (total / sequences);
        return [Math.floor(((start + row) * sequences) / total), areTokens ? ownPositions[index] : index];
      };
      return derivedInput("dropout's keys", count, ({ place: [step, firstSequence] }) => {
        const ofSequence = range(sequences).map((offset) =>
          randomKey(this.seed, "dropout", step, firstSequence + offset),
        );
        return Uint32Array.from(range(count).map(placeOf), ([sequence, index]) => hash(ofSequence[sequence], index));
      });
    });
  }
}

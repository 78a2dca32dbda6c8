/**
 * Moves state between files and ranks. A file holds each tensor whole and dense. A rank holds only its piece of the
 * tensor, with rows padded to a multiple of four, inside a flat bucket that ZeRO-1 and FSDP cut again. `scatter` cuts
 * whole tensors into those parts, and `gather` puts them together. A quantized matrix is quantized whole and then cut,
 * so its blocks do not depend on the layout, and so is an fp8 matrix's scale found from the whole. Only a few tensors are
 * on the host at a time.
 */
import { normals, randomKey, uniformAt } from "../../data/random.ts";
import { InputError } from "../../errors.ts";
import { rowsOf, widthOf } from "../../graph/tensor.ts";
import {
  BUCKET_WIDTH,
  type Piece,
  partOf,
  type StateKind,
  storedColumnsOf,
  type WeightSpec,
} from "../../graph/weights.ts";
import type { TensorSource } from "../../io/tensors/safetensors.ts";
import { scaleForPeak } from "../../kernels/fp8/current-scaling.ts";
import { dequantize, type QuantizedType, quantize, wordsPerRow } from "../../kernels/storage/quantized.ts";
import { ceilDiv, type Range, range, sum } from "../../util/math.ts";
import { cached } from "../../util/objects.ts";
import type { Cluster } from "../cluster/cluster.ts";
import type { RankSummary } from "../cluster/rank.ts";
import type { Elements, Extent, Written } from "../cluster/rank-state.ts";

/** Each shipment to or from a rank costs a wait, so small tensors travel together, up to this many values. */
const VALUES_PER_SHIPMENT = 2 ** 22;

export function sizeOf(spec: WeightSpec): number {
  return rowsOf(spec) * widthOf(spec);
}

/** A value depends only on the seed, the tensor's name and its index there, so every layout starts the same. */
export function initialWeights(specs: readonly WeightSpec[], seed: number): TensorSource {
  const byName = new Map(specs.map((spec) => [spec.name, spec]));
  return {
    path: "the initial weights",
    shapes: new Map(specs.map(({ name, shape }) => [name, shape])),
    async read(name) {
      const spec = byName.get(name) as WeightSpec;
      const { init } = spec;
      if ("constant" in init) return new Float32Array(sizeOf(spec)).fill(init.constant);
      const key = randomKey(seed, "init", name);
      if ("bound" in init)
        return new Float32Array(sizeOf(spec)).map((_, index) => (2 * uniformAt(key, index) - 1) * init.bound);
      return normals(key, sizeOf(spec)).map((value) => value * init.std);
    },
  };
}

/**
 * Refuses a source that lacks a tensor or has it in another shape. It returns the names that the model has no use for.
 */
export function checkSource(specs: readonly WeightSpec[], { path, shapes }: TensorSource): string[] {
  for (const { name, shape } of specs) {
    const found = shapes.get(name);
    if (!found) throw new InputError(`${path} lacks the tensor ${name}, which the model's config calls for.`);
    if (found.join() !== shape.join()) {
      throw new InputError(
        `${path} has ${name} as [${found.join(", ")}], but the config makes it [${shape.join(", ")}].`,
      );
    }
  }
  const wanted = new Set(specs.map(({ name }) => name));
  return [...shapes.keys()].filter((name) => !wanted.has(name));
}

/** Gives each rank just the values that it holds. */
export async function scatter(
  cluster: Cluster,
  kind: StateKind,
  source: Pick<TensorSource, "read">,
  wanted = kind === "weights" ? cluster.specs : cluster.trained,
): Promise<void> {
  // The tensors of one fp8 matrix, such as Q, K and V, share a scale, so they must be on the host together.
  const pieces = kind === "weights" ? cluster.summaries.flatMap(({ pieces }) => pieces) : [];
  const scalerOf = new Map(pieces.map(({ spec, scaler }) => [spec.name, scaler]));
  const matrices = [...Map.groupBy(wanted, (spec) => scalerOf.get(spec.name) ?? spec).values()];
  for (const shipment of shipments(matrices, (specs) => sum(specs.map(sizeOf)))) {
    const wholes = new Map<string, Float32Array>();
    for (const { name } of shipment.flat()) wholes.set(name, await source.read(name));
    const scales = fp8Scales(wholes, scalerOf);
    const blocks = new Map<string, Uint32Array>();
    const partFor = (share: Share): Written => {
      const { spec, quantized, scaler = "" } = share.piece;
      const whole = quantized
        ? cached(blocks, spec.name, () => quantize(quantized, share.whole, widthOf(spec)))
        : share.whole;
      const values: Elements = new (quantized ? Uint32Array : Float32Array)(share.extent.length);
      forEachRun(share, (at, wholeAt, count) => values.set(whole.subarray(wholeAt, wholeAt + count), at));
      return { ...share.extent, values, scale: scales.get(scaler) };
    };
    await cluster.all(async (rank, index) => {
      if (scales.size > 0) await rank.state.writeWeightScales(scales);
      const shares = sharesOf(cluster.summaries[index], wholes, ({ held }) => held[kind]).flatMap(inSlices);
      for (const some of shipments(shares, ({ extent }) => extent.length))
        await rank.state.write(kind, some.map(partFor));
    });
  }
}

/** The scale of each fp8 matrix among these tensors, by the name of its scaler. See graph/fp8-weights.ts. */
function fp8Scales(
  wholes: ReadonlyMap<string, Float32Array>,
  scalerOf: ReadonlyMap<string, string | undefined>,
): Map<string, number> {
  const peaks = new Map<string, number>();
  for (const [name, values] of wholes) {
    const scaler = scalerOf.get(name);
    if (scaler)
      peaks.set(
        scaler,
        values.reduce((most, x) => Math.max(most, Math.abs(x)), peaks.get(scaler) ?? 0),
      );
  }
  return new Map([...peaks].map(([scaler, peak]) => [scaler, scaleForPeak(peak)]));
}

/** What travels to a rank is copied several times on its way, so a large share, such as an embedding, goes in slices. */
function inSlices(share: Share): Share[] {
  const { bucket, start, length } = share.extent;
  return range(ceilDiv(length, VALUES_PER_SHIPMENT)).map((slice) => {
    const skipped = slice * VALUES_PER_SHIPMENT;
    const extent = { bucket, start: start + skipped, length: Math.min(VALUES_PER_SHIPMENT, length - skipped) };
    return { ...share, extent };
  });
}

/** Yields whole tensors in order. A frozen tensor has no other state, so its weights stand in for any `kind`. */
export async function* gather(
  cluster: Cluster,
  kind: StateKind,
  wanted = cluster.trained,
): AsyncGenerator<Float32Array> {
  for (const specs of shipments(wanted, sizeOf)) {
    const wholes = new Map<string, Float32Array>(specs.map((spec) => [spec.name, new Float32Array(sizeOf(spec))]));
    const blocks = new Map<string, { type: QuantizedType; words: Uint32Array; width: number }>();
    const targetOf = ({ piece: { spec, quantized: type }, whole }: Share): Elements => {
      if (!type) return whole;
      const width = widthOf(spec);
      const make = () => ({ type, width, words: new Uint32Array(rowsOf(spec) * wordsPerRow(type, width)) });
      return cached(blocks, spec.name, make).words;
    };
    await cluster.all(async (rank, index) => {
      const shares = sharesOf(cluster.summaries[index], wholes, ({ saved }) => saved);
      const extents = shares.map(({ extent }) => extent);
      const parts = await rank.state.read(kind, extents);
      for (const [place, share] of shares.entries()) {
        const whole = targetOf(share);
        forEachRun(share, (at, wholeAt, count) => whole.set(parts[place].subarray(at, at + count), wholeAt));
      }
    });
    for (const [name, { type, words, width }] of blocks) wholes.set(name, dequantize(type, words, width));
    yield* wholes.values();
  }
}

/** Copies one cluster's weights or EMA into the weights of another, which may have a different layout. */
export function copyAsWeights(from: Cluster, kind: StateKind, to: Cluster, wanted = from.specs): Promise<void> {
  const tensors = gather(from, kind, wanted);
  const names = wanted.map(({ name }) => name).values();
  const read = async (name: string): Promise<Float32Array> => {
    if (name !== names.next().value) throw new Error(`The tensor ${name} was asked for out of order.`);
    return (await tensors.next()).value;
  };
  return scatter(to, "weights", { read }, wanted);
}

function* shipments<Item>(items: readonly Item[], valuesIn: (item: Item) => number): Generator<Item[]> {
  let group: Item[] = [];
  let size = 0;
  for (const item of items) {
    group.push(item);
    size += valuesIn(item);
    if (size < VALUES_PER_SHIPMENT) continue;
    yield group;
    [group, size] = [[], 0];
  }
  if (group.length > 0) yield group;
}

/** The part of a piece that lies within some rows of its bucket. ZeRO-1 and FSDP cut a bucket anywhere. */
interface Share {
  piece: Piece;
  extent: Extent;
  whole: Float32Array;
}

function sharesOf(
  { pieces, buckets }: RankSummary,
  wholes: ReadonlyMap<string, Float32Array>,
  rowsIn: (bucket: RankSummary["buckets"][number]) => Range | undefined,
): Share[] {
  return pieces.flatMap((piece) => {
    const [whole, within] = [wholes.get(piece.spec.name), rowsIn(buckets[piece.bucket])];
    if (!whole || !within) return [];
    const { pitch } = storedColumnsOf(piece.spec, piece.quantized);
    const start = Math.max(piece.start, within.start * BUCKET_WIDTH);
    const end = Math.min(
      piece.start + partOf(piece.spec).rows.count * pitch,
      (within.start + within.count) * BUCKET_WIDTH,
    );
    const { bucket, scaler } = piece;
    return start < end ? { piece, whole, extent: { bucket, start, length: end - start, scaler } } : [];
  });
}

/** Visits each run of consecutive values, with where it starts in the extent and in the whole tensor. */
function forEachRun({ piece, extent }: Share, visit: (at: number, wholeAt: number, count: number) => void): void {
  const { spec, quantized } = piece;
  const [{ rows }, columns] = [partOf(spec), storedColumnsOf(spec, quantized)];
  const width = quantized ? wordsPerRow(quantized, widthOf(spec)) : widthOf(spec);
  for (let row = 0; row < rows.count; row++) {
    const rowAt = piece.start + row * columns.pitch - extent.start;
    const [from, to] = [Math.max(rowAt, 0), Math.min(rowAt + columns.count, extent.length)];
    if (from < to) visit(from, (rows.start + row) * width + columns.start + from - rowAt, to - from);
  }
}

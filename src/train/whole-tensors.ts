/** Files hold whole, dense tensors, and ranks hold padded pieces in buckets. This moves state between the two. */
import { normals, randomKey } from "../data/random.ts";
import { InputError } from "../errors.ts";
import { rowsOf, widthOf } from "../graph/tensor.ts";
import { type Piece, partOf, type StateKind, type WeightSpec } from "../graph/weights.ts";
import type { TensorSource } from "../io/safetensors.ts";
import { roundUp } from "../kernels/kernel.ts";
import type { Cluster } from "./cluster.ts";
import type { Extent } from "./rank.ts";

/** Each exchange with a rank costs a wait, so small tensors travel together, up to this many values. */
const VALUES_PER_EXCHANGE = 2 ** 22;

export function sizeOf(spec: WeightSpec): number {
  return rowsOf(spec) * widthOf(spec);
}

/** Each named tensor once, in the model's order. */
export function specsOf(pieces: readonly Piece[]): WeightSpec[] {
  return [...new Map(pieces.map(({ spec }) => [spec.name, spec])).values()];
}

/** A value depends only on the seed, the tensor's name and its index in the whole tensor. */
export function initialWeights(specs: readonly WeightSpec[], seed: number): TensorSource {
  const byName = new Map(specs.map((spec) => [spec.name, spec]));
  return {
    path: "the initial weights",
    shapes: new Map(specs.map(({ name, shape }) => [name, shape])),
    async read(name) {
      const spec = byName.get(name) as WeightSpec;
      const { init } = spec;
      if ("constant" in init) return new Float32Array(sizeOf(spec)).fill(init.constant);
      return normals(randomKey(seed, "init", name), sizeOf(spec)).map((value) => value * init.std);
    },
  };
}

/** Refuses a source that lacks a tensor or has it in another shape. It returns the names that the model has no use for. */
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

export async function scatter(cluster: Cluster, kind: StateKind, source: TensorSource): Promise<void> {
  for (const pieces of exchanges(cluster.summary.pieces)) {
    const wholes = new Map<string, Float32Array>();
    for (const { name } of specsOf(pieces)) wholes.set(name, await source.read(name));
    const parts = pieces.map((piece) => {
      const whole = wholes.get(piece.spec.name) as Float32Array;
      const values = new Float32Array(extentOf(piece).length);
      forEachRow(piece, (at, wholeAt, count) => values.set(whole.subarray(wholeAt, wholeAt + count), at));
      return { ...extentOf(piece), values };
    });
    await cluster.call((rank) => rank.write(kind, parts));
  }
}

/** Yields the tensors of `specsOf`, in that order. */
export async function* gather(cluster: Cluster, kind: StateKind): AsyncGenerator<Float32Array> {
  for (const pieces of exchanges(cluster.summary.pieces)) {
    const parts = await cluster.call((rank) => rank.read(kind, pieces.map(extentOf)));
    const wholes = new Map(specsOf(pieces).map((spec) => [spec.name, new Float32Array(sizeOf(spec))]));
    for (const [index, piece] of pieces.entries()) {
      const whole = wholes.get(piece.spec.name) as Float32Array;
      forEachRow(piece, (at, wholeAt, count) => whole.set(parts[index].subarray(at, at + count), wholeAt));
    }
    yield* wholes.values();
  }
}

/** Groups the pieces, keeping each tensor's together. */
function* exchanges(pieces: readonly Piece[]): Generator<Piece[]> {
  let group: Piece[] = [];
  let size = 0;
  for (const ofOneTensor of Map.groupBy(pieces, ({ spec }) => spec.name).values()) {
    group.push(...ofOneTensor);
    size += sizeOf(ofOneTensor[0].spec);
    if (size < VALUES_PER_EXCHANGE) continue;
    yield group;
    [group, size] = [[], 0];
  }
  if (group.length > 0) yield group;
}

function extentOf({ spec, bucket, start }: Piece): Extent {
  const { rows, columns } = partOf(spec);
  return { bucket, start, length: rows.count * roundUp(columns.count, 4) };
}

/** Visits each row of a piece, with where it starts in the piece and in the whole tensor. */
function forEachRow({ spec }: Piece, visit: (at: number, wholeAt: number, count: number) => void): void {
  const { rows, columns } = partOf(spec);
  for (let row = 0; row < rows.count; row++) {
    visit(row * roundUp(columns.count, 4), (rows.start + row) * widthOf(spec) + columns.start, columns.count);
  }
}

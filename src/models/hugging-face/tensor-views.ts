/**
 * Views of a model's files. Each wraps a source of tensors, and changes the names, shapes or layouts that it shows,
 * a tensor at a time as they are read. An architecture chains them until every weight appears once, under our name for
 * it.
 */
import { InputError } from "../../errors.ts";
import type { TensorSource } from "../../io/tensors/safetensors.ts";

export function hiding(source: TensorSource, spare: RegExp): TensorSource {
  return { ...source, shapes: new Map([...source.shapes].filter(([name]) => !spare.test(name))) };
}

export function renamed(source: TensorSource, ourName: (stored: string) => string): TensorSource {
  const storedNames = new Map([...source.shapes.keys()].map((stored) => [ourName(stored), stored]));
  return {
    path: source.path,
    shapes: new Map([...source.shapes].map(([stored, shape]) => [ourName(stored), shape])),
    read: (name) => source.read(storedNames.get(name) ?? name),
  };
}

/** Shows one tensor's values in another shape. */
export function reshaped(source: TensorSource, name: string, shape: readonly number[]): TensorSource {
  return { ...source, shapes: new Map(source.shapes).set(name, shape) };
}

/** Shows `original` under a second name too, unless the files have a tensor of that name. */
export function withFallback(source: TensorSource, name: string, original: string): TensorSource {
  const shape = source.shapes.get(original);
  if (!shape || source.shapes.has(name)) return source;
  const shapes = new Map([...source.shapes, [name, shape]]);
  return { ...source, shapes, read: (wanted) => source.read(wanted === name ? original : wanted) };
}

/** Shows the matrices whose names match as their transposes. */
export function transposed(source: TensorSource, names: RegExp): TensorSource {
  const shapes = new Map(
    [...source.shapes].map(([name, shape]) => [name, names.test(name) ? shape.toReversed() : shape]),
  );
  const read = async (name: string): Promise<Float32Array> => {
    const [values, [rows = 1, columns = 1] = []] = [await source.read(name), source.shapes.get(name)];
    return names.test(name) ? swapped(values, rows, columns) : values;
  };
  return { ...source, shapes, read };
}

/** Takes the rows of each matching tensor as [outer, inner] equal blocks, and shows them as [inner, outer]. */
export function withRowBlocksSwapped(source: TensorSource, names: RegExp, outer: number, inner: number): TensorSource {
  const read = async (name: string): Promise<Float32Array> => {
    const values = await source.read(name);
    return names.test(name) ? swapped(values, outer, inner) : values;
  };
  return { ...source, read };
}

/** [outer, inner, size] → [inner, outer, size] */
function swapped(values: Float32Array, outer: number, inner: number): Float32Array {
  const [result, size] = [new Float32Array(values.length), values.length / outer / inner];
  for (let i = 0; i < outer; i++) {
    for (let j = 0; j < inner; j++) {
      for (let at = 0; at < size; at++) result[(j * outer + i) * size + at] = values[(i * inner + j) * size + at];
    }
  }
  return result;
}

const UNTIE = 'though config.json ties them. Set "tie_word_embeddings" to false there';

/**
 * Shows a tied tensor only as `name`, whether the files hold it as `name`, as `copy` or as both. If both are there they
 * must be equal, and `advice` ends the error message if they are not.
 */
export function withoutCopy(source: TensorSource, name: string, copy: string, advice = UNTIE): TensorSource {
  const copyShape = source.shapes.get(copy);
  if (!copyShape) return source;
  const shapes = new Map(source.shapes).set(name, source.shapes.get(name) ?? copyShape);
  shapes.delete(copy);

  async function readTied(): Promise<Float32Array> {
    const copied = await source.read(copy);
    if (!source.shapes.has(name)) return copied;
    const original = await source.read(name);
    if (copied.length === original.length && copied.every((value, at) => Object.is(value, original[at]))) return copied;
    throw new InputError(`${source.path} has a tensor ${copy} that differs from ${name}, ${advice}.`);
  }
  return { ...source, shapes, read: (wanted) => (wanted === name ? readTied() : source.read(wanted)) };
}

/**
 * A guard for models that tensor parallelism cuts. Between a column-parallel layer and the row-parallel one after it, a
 * rank holds only its own shard of each row. Model code is written for one device and cannot tell, so a sum along such a
 * row, or a loss on it, would silently be another on every rank. PyTorch's DTensor keeps a placement with each tensor for
 * this reason. Here a mark follows the data through every instruction, until the ranks' results are summed.
 */
import { InputError } from "../errors.ts";
import { type Instruction, readsOf, writesOf } from "./program.ts";
import { type Storage, type Tensor, widthOf } from "./tensor.ts";

interface Shard {
  /** The column-parallel weight that it comes from. */
  weight: string;
  /** The width of that layer's result on this rank. */
  width: number;
}

const shards = new WeakMap<Storage, Shard>();

export function asShard(x: Tensor, weight: string): Tensor {
  shards.set(x.storage, { weight, width: widthOf(x) });
  return x;
}

export function isShard({ storage }: Tensor): boolean {
  return shards.has(storage);
}

/** Only a forward pass is followed, since backward rules are ours and know what they hold. */
export function followShards(instruction: Instruction, isBackward: boolean): void {
  const isSum = instruction.kind === "collective" && ["allReduce", "reduceScatter"].includes(instruction.op);
  const shard =
    !isSum &&
    readsOf(instruction)
      .map(({ storage }) => shards.get(storage))
      .find(Boolean);
  if (shard && !isBackward)
    for (const { storage } of writesOf(instruction)) if (!storage.isState) shards.set(storage, shard);
}

/** Refuses a shard. `user` names what needs the whole tensor. */
export function checkWhole(user: string, x: Tensor): void {
  const shard = shards.get(x.storage);
  if (!shard) return;
  throw new InputError(
    `${user} needs whole rows, but under parallel.tp a rank has only its own outputs of ${shard.weight}. ` +
      'Put it after a layer that is split by "input", or leave that weight out of the splits.',
    "parallel.tp",
  );
}

/** Refuses an op along the last dimension if that is the one that was cut. After a reshape into heads, it is not. */
export function checkWholeRows(op: string, x: Tensor): void {
  const isOneHead = x.shape.length > 2 && x.shape.at(-2) === 1;
  if (shards.get(x.storage)?.width === widthOf(x) && !isOneHead) checkWhole(op, x);
}

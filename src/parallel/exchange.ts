/** Collectives as steps of a program. Devices share no memory, so each is a readback, messages, and an upload. */
import { addGradient, onBackward } from "../graph/autodiff.ts";
import { type DType, rowsOf, type Shape, type Tensor, widthOf } from "../graph/tensor.ts";
import { empty, transfer } from "../graph/trace.ts";
import { allGather, allReduce, reduceScatter } from "./collectives.ts";
import type { Group } from "./mesh.ts";

export function exchange(
  { mailbox }: Group,
  step: { name: string; reads: readonly Tensor[]; writes: readonly Tensor[] },
  run: (data: ArrayBuffer[]) => Promise<ArrayBuffer[]>,
): void {
  transfer({
    ...step,
    run: async (data) => (await mailbox.exchange(step.name, () => run(data))).map((bytes) => new Uint8Array(bytes)),
  });
}

/** A function of one tensor on every rank of a group. These four have no gradient until `paired` gives them one. */
export type Collective = (group: Group, x: Tensor) => Tensor;

function collective(
  name: string,
  run: (group: Group, data: ArrayBuffer, dtype: DType) => Promise<ArrayBuffer>,
  shapeOf: (x: Tensor, size: number) => Shape,
): Collective {
  return (group, x) => {
    const y = empty(`the ${name} of ${x.storage.name}`, shapeOf(x, group.size), x.dtype);
    exchange(group, { name, reads: [x], writes: [y] }, async ([data]) => [await run(group, data, x.dtype)]);
    return y;
  };
}

export const summed = collective("all-reduce", allReduce, (x) => x.shape);
export const gatheredRows = collective("all-gather", allGather, (x, size) => [rowsOf(x) * size, widthOf(x)]);
export const scatteredRows = collective("reduce-scatter", reduceScatter, (x, size) => [rowsOf(x) / size, widthOf(x)]);
/** The same memory, as a tensor with a gradient of its own. */
export const unchanged: Collective = (_, x) => ({ ...x });

/** The op that is `forward` on the way out and `backward` on the way back. */
export function paired(forward: Collective, backward: Collective): Collective {
  return (group, x) => {
    const y = forward(group, x);
    onBackward([y], ([dY]) => addGradient(x, () => backward(group, dY)));
    return y;
  };
}

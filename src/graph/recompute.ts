import { type Program, type Step, tensorsOf, writesOf } from "./program.ts";
import type { Storage, Tensor } from "./tensor.ts";

/**
 * Rewrites a backward program so that it reads nothing `forgotten` from the forward one. Just before such a tensor is
 * first needed, the forward steps that lead to it run again, collectives included, into fresh memory.
 */
export function withRecomputation(forward: Program, backward: Program, forgotten: ReadonlySet<Storage>): Program {
  const writers = new Map<Storage, number[]>();
  for (const [index, step] of forward.entries()) {
    for (const { storage } of writesOf(step)) writers.set(storage, [...(writers.get(storage) ?? []), index]);
  }
  const rebuilt = new Map<Storage, Storage>();

  /** Adds to `needed` the forward steps that a step's tensors depend on, and that have not run again yet. */
  const findNeeded = (step: Step, needed: Set<number>): Set<number> => {
    for (const { storage } of tensorsOf(step)) {
      if (!forgotten.has(storage) || rebuilt.has(storage)) continue;
      rebuilt.set(storage, { ...storage });
      for (const index of writers.get(storage) ?? []) findNeeded(forward[index], needed.add(index));
    }
    return needed;
  };

  const moved = new Map<Tensor, Tensor>(); // One for one, since a launch tells accumulation by identity.
  const move = (tensor: Tensor): Tensor => {
    const storage = rebuilt.get(tensor.storage);
    if (storage && !moved.has(tensor)) moved.set(tensor, { ...tensor, storage });
    return moved.get(tensor) ?? tensor;
  };

  return backward.flatMap((step) => {
    const again = [...findNeeded(step, new Set())].sort((a, b) => a - b).map((index) => forward[index]);
    const kept = again.flatMap(writesOf).find(({ storage }) => !forgotten.has(storage));
    if (kept) throw new Error(`Recomputation would write ${kept.storage.name} a second time.`);
    return [...again, step].map((original) => withTensors(original, move));
  });
}

function withTensors(step: Step, move: (tensor: Tensor) => Tensor): Step {
  if (step.kind === "transfer") return { ...step, reads: step.reads.map(move), writes: step.writes.map(move) };
  const operands = step.operands.map(({ source, target, ...rest }) => ({
    ...rest,
    source: source && move(source),
    target: target && move(target),
  }));
  return { ...step, operands };
}

import { mover, type Program, type Step, tensorsOf, writesOf } from "./program.ts";
import type { Storage } from "./tensor.ts";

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

  const move = mover((storage) => rebuilt.get(storage));
  return backward.flatMap((step) => {
    const again = [...findNeeded(step, new Set())].sort((a, b) => a - b).map((index) => forward[index]);
    const kept = again.flatMap(writesOf).find(({ storage }) => !forgotten.has(storage));
    if (kept) throw new Error(`Recomputation would write ${kept.storage.name} a second time.`);
    return [...again, step].map(move);
  });
}

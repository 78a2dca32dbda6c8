/** Samples are packed this many at a time, as NeMo does, so that a pack's members come from near one another. */
const BUFFER = 1000;

/**
 * First-fit-decreasing: the longest sample first, each into the first pack with room. It returns each pack's indices.
 * No length may exceed `capacity`. Samples that have a second part need room for that too, in `side`.
 */
export function pack(
  lengths: readonly number[],
  capacity: number,
  mostSamples: number,
  side?: { lengths: readonly number[]; capacity: number },
): number[][] {
  const packs: number[][] = [];
  for (let first = 0; first < lengths.length; first += BUFFER) {
    const indices = [...lengths.slice(first, first + BUFFER).keys()].map((offset) => first + offset);
    const open: { members: number[]; room: number; sideRoom: number }[] = [];
    for (const index of indices.sort((a, b) => lengths[b] - lengths[a])) {
      const sideLength = side?.lengths[index] ?? 0;
      const fitting = open.find(
        ({ members, room, sideRoom }) =>
          room >= lengths[index] && sideRoom >= sideLength && members.length < mostSamples,
      );
      const target = fitting ?? { members: [], room: capacity, sideRoom: side?.capacity ?? 0 };
      if (!fitting) open.push(target);
      target.members.push(index);
      target.room -= lengths[index];
      target.sideRoom -= sideLength;
    }
    packs.push(...open.map(({ members }) => members));
  }
  return packs;
}

/**
 * Chooses what to plan when there is too much to plan it all, by best-first search. It starts from a few choices that are
 * far apart. Then it always plans a neighbour of the best choice that has one left, so it walks downhill while it can, and
 * looks around the runners-up when it cannot.
 */
import { sum } from "../../util/math.ts";
import {
  ascending,
  type Choice,
  CONSTRAINED,
  describeChoice,
  type Mesh,
  ownChoice,
  type Space,
  valuesOf,
  variantsOf,
} from "./choices.ts";

/** dp takes what these leave. */
const FREE_DEGREES = ["tp", "pp", "cp", "ep"] as const;

/** Lower is better. It is undefined for a choice that is not worth a plan, which then costs nothing of the budget. */
export type Score = (choice: Choice) => number | undefined;

/** Scores all the `starts`, and then `budget` more. */
export function explore(
  space: Space,
  meshes: readonly Choice[],
  starts: readonly Choice[],
  budget: number,
  score: Score,
): void {
  const seen = new Set<string>();
  const open: { score: number; neighbours: Iterator<Choice, undefined> }[] = [];
  const isBeside = meshAdjacency(meshes);
  const visit = (choice: Choice): boolean => {
    if (seen.has(describeChoice(choice))) return false;
    seen.add(describeChoice(choice));
    const value = score(choice);
    const near = (): Choice[] => meshes.filter((mesh) => isBeside(choice, mesh));
    open.push({ score: value ?? Number.MAX_VALUE, neighbours: neighboursOf(space, choice, near) });
    return value !== undefined;
  };
  for (const start of starts) visit(start);
  for (let left = budget; left > 0 && open.length > 0; ) {
    const best = open.reduce((a, b) => (b.score < a.score ? b : a));
    const { value: next } = best.neighbours.next();
    if (!next) open.splice(open.indexOf(best), 1);
    // A walk among choices that are not worth a plan has to end too.
    else if (!seen.has(describeChoice(next))) left -= visit(next) ? 1 : 0.1;
  }
}

/** The recipe's own choice, and a usual variant for each number of ways to cut the weights. */
export function startingChoices(space: Space, meshes: readonly Choice[]): Choice[] {
  const own = ownChoice(space.draft);
  const ownMeshes = meshes.filter((mesh) => FREE_DEGREES.every((degree) => mesh[degree] === own[degree]));
  // The map keeps the last mesh for each tp × pp, which in this order has the least cp, and an ep that fills a node.
  const offNode = ({ ep }: Mesh): number => Math.abs(Math.log(ep / space.hardware.devicesPerNode));
  const ordered = meshes.toSorted((a, b) => b.cp - a.cp || offNode(b) - offNode(a) || a.tp - b.tp);
  const spread = [...new Map(ordered.map((mesh) => [mesh.tp * mesh.pp, mesh])).values()];
  const usual = { ...own, virtualStages: 2, microBatch: 1, sp: true, recompute: false, schedule: "1f1b" } as const;
  return [
    ...ownMeshes.flatMap((mesh) => nearestVariant(space, mesh, own)),
    // Without a pipeline, FSDP is the usual way to make a large model fit.
    ...spread.flatMap((mesh) => nearestVariant(space, mesh, { ...usual, shard: mesh.pp > 1 ? "optimizer" : "full" })),
    ...spread.slice(0, 1).flatMap((mesh) => nearestVariant(space, mesh, { ...usual, shard: "optimizer" })),
  ];
}

/** The valid variant of a mesh that is most like another choice. The list is empty if the mesh has none. */
export function nearestVariant(space: Space, mesh: Choice, like: Choice, keep?: (choice: Choice) => boolean): Choice[] {
  const liked = <Name extends "shard" | "recompute">(axis: Name): Choice[Name] => {
    const values = valuesOf(space, mesh, axis);
    return values.includes(like[axis]) ? like[axis] : values[0];
  };
  const distance = (choice: Choice): number =>
    sum(
      CONSTRAINED.map((axis) => {
        const [has, wanted] = [choice[axis], like[axis]];
        return typeof has === "number" ? Math.abs(Math.log2(has / Number(wanted))) : 1.5 * Number(has !== wanted);
      }),
    );
  const variants = variantsOf(space, { ...mesh, shard: liked("shard"), recompute: liked("recompute") }, CONSTRAINED);
  return variants
    .filter((choice) => keep?.(choice) ?? true)
    .toSorted((a, b) => distance(a) - distance(b))
    .slice(0, 1);
}

/** The choices that are one move away: a size goes to its next value, a method changes, or the mesh moves. */
function* neighboursOf(space: Space, choice: Choice, nearMeshes: () => Choice[]): Generator<Choice, undefined> {
  for (const axis of ["microBatch", "virtualStages", "schedule", "shard", "recompute", "sp"] as const) {
    const values: unknown[] = valuesOf(space, choice, axis);
    const at = values.indexOf(choice[axis]);
    const isNext = (index: number): boolean => typeof choice[axis] !== "number" || Math.abs(index - at) === 1;
    for (const value of values.filter((_, index) => index !== at && isNext(index)).reverse()) {
      yield* nearestVariant(space, choice, { ...choice, [axis]: value }, (other) => other[axis] === value);
    }
  }
  // A method that this mesh gives nothing to act on starts from its usual value on the next.
  const like = {
    ...choice,
    sp: choice.sp || choice.tp === 1,
    shard: choice.dp * choice.cp > 1 ? choice.shard : "optimizer",
  };
  for (const mesh of nearMeshes()) yield* nearestVariant(space, mesh, like);
}

/** Two meshes are neighbours if one degree moves to its next size, or if one moves up as another moves down. */
function meshAdjacency(meshes: readonly Mesh[]): (a: Mesh, b: Mesh) => boolean {
  const sizes = FREE_DEGREES.map((degree) => ascending(meshes.map((mesh) => mesh[degree])));
  return (a, b) => {
    const moves = FREE_DEGREES.map((degree, at) => sizes[at].indexOf(a[degree]) - sizes[at].indexOf(b[degree]));
    return ["1", "-1", "1,-1", "-1,1"].includes(moves.filter(Boolean).join());
  };
}

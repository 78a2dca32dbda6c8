/**
 * Chooses what to plan when there is too much to plan it all, by best-first search. It starts from a few choices that are
 * far apart, and then always makes the most promising move from any choice that it has planned. A move is expected to do
 * what its kind did the last time. So the search repeats what helps, and looks around the runners-up when nothing does.
 */
import { sum } from "../../util/math.ts";
import { cached } from "../../util/objects.ts";
import {
  type Axis,
  ascending,
  type Choice,
  CONSTRAINED,
  describeChoice,
  METHODS,
  type Mesh,
  ownChoice,
  type Space,
  valuesOf,
  variantsOf,
} from "./choices.ts";

/** dp takes what these leave. */
const FREE_DEGREES = ["tp", "pp", "cp", "ep"] as const;

/** Until it has been tried, a kind of move is taken to help a little, unless it only saves memory that is not short. */
const [UNTRIED_EFFECT, NEEDLESS_EFFECT] = [0.99, 1.05];
/** One bad outcome must not rule a kind of move out for good. */
const WORST_EFFECT = 2;
/** The values that are not expected to speed up a choice that fits already. */
const FRUGAL: Partial<Record<Axis, unknown[]>> = { recompute: [true], sp: [false], shard: ["gradients", "full"] };

export interface Assessment {
  /** Lower is better. It is infinite for a choice that was ruled out with no plan. */
  score: number;
  fits: boolean;
  /** How much of the budget the assessment took. */
  effort: number;
}

/** A step from one choice to a neighbour. */
interface Move {
  /** A name that is the same wherever the move starts, such as "tp up, pp down" or "shard none to full". */
  kind: string;
  /** Whether it goes to one of the `FRUGAL` values. */
  isFrugal?: boolean;
  /** The list is empty if there is no such neighbour. */
  to(): Choice[];
}

/** A move that has not been made yet, from a choice that has been assessed. */
interface OpenMove extends Move {
  /** The score of that choice. */
  from: number;
  /** What the move is expected to multiply the score by, until one of its kind has been made. */
  untried: number;
}

/** Assesses all the `starts`, and then more until the `budget` is spent. */
export function explore(
  space: Space,
  meshes: readonly Choice[],
  starts: readonly Choice[],
  budget: number,
  assess: (choice: Choice) => Assessment,
): void {
  const [seen, meshMoves] = [new Map<string, Assessment>(), meshMovesAmong(space, meshes)];
  const open: OpenMove[] = [];
  let spent = 0;
  const visit = (choice: Choice): Assessment =>
    cached(seen, describeChoice(choice), () => {
      const assessment = assess(choice);
      spent += assessment.effort;
      const moves = budget > 0 ? [...variantMoves(space, choice), ...meshMoves(choice)] : [];
      const from = Math.min(assessment.score, Number.MAX_SAFE_INTEGER);
      for (const { kind, isFrugal, to } of moves) {
        const untried = isFrugal && assessment.fits ? NEEDLESS_EFFECT : UNTRIED_EFFECT;
        // A move that saves memory is a gain only from a choice that does not fit, so the two are kinds apart.
        open.push({ kind: assessment.fits ? kind : `${kind}, to fit`, to, from, untried });
      }
      return assessment;
    });
  for (const start of starts) visit(start);

  // What each kind of move multiplied the score by when it was last made.
  const effects = new Map<string, number>();
  const promise = ({ kind, from, untried }: OpenMove): number => from * (effects.get(kind) ?? untried);
  while (spent < budget && open.length > 0) {
    const move = open.reduce((a, b) => (promise(b) < promise(a) ? b : a));
    open.splice(open.indexOf(move), 1);
    // A move that did harm elsewhere may do less here, so it is marked down by only half as much.
    for (const next of move.to())
      effects.set(move.kind, Math.sqrt(Math.min(visit(next).score / move.from, WORST_EFFECT)));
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

/** A size goes to its next value, or a method changes. */
function variantMoves(space: Space, choice: Choice): Move[] {
  return (["microBatch", "virtualStages", ...METHODS] as const).flatMap((axis) => {
    const values: unknown[] = valuesOf(space, choice, axis);
    const [isSize, at] = [typeof choice[axis] === "number", values.indexOf(choice[axis])];
    return [...values.entries()]
      .filter(([index]) => (isSize ? Math.abs(index - at) === 1 : index !== at))
      .map(([index, value]) => ({
        kind: isSize ? `${axis} ${index > at ? "up" : "down"}` : `${axis} ${choice[axis]} to ${value}`,
        isFrugal: FRUGAL[axis]?.includes(value),
        to: () => nearestVariant(space, choice, { ...choice, [axis]: value }, (other) => other[axis] === value),
      }));
  });
}

/** One degree goes to its next size, or one goes up as another goes down. */
function meshMovesAmong(space: Space, meshes: readonly Choice[]): (choice: Choice) => Move[] {
  const sizes = FREE_DEGREES.map((degree) => ascending(meshes.map((mesh) => mesh[degree])));
  // A mesh's place is the index of each of its degrees among that degree's sizes. A neighbour's is one more or one less.
  const placeOf = (mesh: Mesh): number[] => FREE_DEGREES.map((degree, at) => sizes[at].indexOf(mesh[degree]));
  const byPlace = new Map(meshes.map((mesh) => [`${placeOf(mesh)}`, mesh]));
  // dp follows from the others, so a pair with dp in it moves only one index.
  const degrees = [...FREE_DEGREES, "dp"];
  const pairs = degrees.flatMap((up) => degrees.filter((down) => down !== up).map((down) => ({ up, down })));
  return (choice) => {
    // A method that this mesh gives nothing to act on starts from its usual value on the next.
    const shard = choice.dp * choice.cp > 1 ? choice.shard : "optimizer";
    const like = { ...choice, sp: choice.sp || choice.tp === 1, shard };
    return pairs.flatMap(({ up, down }) => {
      const steps = FREE_DEGREES.map((degree) => (degree === up ? 1 : degree === down ? -1 : 0));
      const mesh = byPlace.get(`${placeOf(choice).map((index, at) => index + steps[at])}`);
      return mesh ? [{ kind: `${up} up, ${down} down`, to: () => nearestVariant(space, mesh, like) }] : [];
    });
  };
}

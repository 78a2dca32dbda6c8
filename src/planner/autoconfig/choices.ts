/**
 * The ways to run one recipe on a number of devices. A mesh is a set of parallel degrees: tp, pp, cp, dp and ep. A
 * variant of a mesh adds a micro-batch, virtual stages and four methods. A `Choice` holds all of these.
 */
import { InputError } from "../../errors.ts";
import { architectureOf, depthOf } from "../../families.ts";
import { brokenRule, type Layout, MAX_WORKERS, SHARD_NAMES, type Workload } from "../../parallel/layout.ts";
import type { DraftRecipe, Overrides, Recipe } from "../../train/recipe/fields.ts";
import { fitLayout, workloadOf } from "../../train/recipe/recipe.ts";
import { cached } from "../../util/objects.ts";
import type { Hardware } from "../hardware.ts";

export const DEGREES = ["tp", "pp", "cp", "dp", "ep"] as const;
export const SIZES = [...DEGREES, "virtualStages", "microBatch"] as const;
export const METHODS = ["sp", "shard", "recompute", "schedule"] as const;
/** What a search varies. */
export const AXES = [...SIZES, ...METHODS] as const;

export type Axis = (typeof AXES)[number];
export type Mesh = Record<(typeof DEGREES)[number], number>;
export type Choice = Record<(typeof SIZES)[number], number> &
  Pick<Layout, "sp" | "shard" | "schedule"> & { recompute: boolean };

/** The recipe's field for an axis. */
export function fieldOf(axis: Axis): string {
  return `${axis === "microBatch" ? "data" : axis === "recompute" ? "trainer" : "parallel"}.${axis}`;
}

export interface Space {
  draft: DraftRecipe;
  hardware: Hardware;
  devices: number;
  /** The values to try, in place of those that the search would choose. */
  only: { [Name in Axis]?: Choice[Name][] };
  /** Plans every mesh and every variant of it, however long that takes. */
  exhaustive?: boolean;
  /** The share of a described device's memory to leave free. See `RESERVE` in rank.ts. */
  reserve?: number;
}

export interface Dropped {
  choice: Choice;
  cause: string;
}

/** These are tried beside the counts that give every chunk as many layers, which some depths have few of. */
const VIRTUAL_STAGES = [1, 2, 4, 8];
/** GPipe is left out, since 1F1B takes as long and saves less. */
const SCHEDULES = ["1f1b", "zero-bubble", "dualpipe-v"] as const;
/** On a cluster, attention over fewer tokens than this cannot hide the ring's transfers. */
const MIN_CP_TOKENS = 1024;

export function overridesOf(choice: Choice): Overrides {
  return Object.fromEntries(AXES.map((axis) => [fieldOf(axis), choice[axis]]));
}

export function describeChoice(choice: Partial<Choice>, axes: readonly Axis[] = AXES): string {
  return axes.map((axis) => `${axis}=${choice[axis]}`).join(" ");
}

/** The choice that the recipe itself makes. */
export function ownChoice({ parallel, data, trainer }: DraftRecipe): Choice {
  const all = { ...parallel, microBatch: data.microBatch ?? 1, recompute: trainer.recompute };
  return Object.fromEntries(AXES.map((axis) => [axis, all[axis]])) as Choice;
}

export function recipeOf({ draft, hardware }: Space, choice: Choice): Recipe {
  const data = { ...draft.data, microBatch: choice.microBatch };
  const trainer = { ...draft.trainer, recompute: choice.recompute };
  return fitLayout({ ...draft, data, trainer, parallel: layoutOf(draft, choice) }, maxWorkers(hardware));
}

/** The values of an axis that are tried on a mesh, in order. A method that the mesh gives nothing to act on has one. */
export function valuesOf<Name extends Exclude<Axis, keyof Mesh>>(space: Space, mesh: Mesh, axis: Name): Choice[Name][] {
  const { only, draft } = space;
  const [own, share] = [ownChoice(draft), Math.floor(draft.data.globalBatch / mesh.dp)];
  const layersEachStage = mesh.pp > 1 ? Math.ceil(depthOf(draft.model) / mesh.pp) : 1;
  const isTried = (size: number): boolean =>
    Number.isInteger(Math.log2(size)) || [share, own.microBatch].includes(size);
  const values: { [Other in Exclude<Axis, keyof Mesh>]: () => Choice[Other][] } = {
    microBatch: () => divisorsOf(share).filter(isTried),
    virtualStages: () => ascending([...VIRTUAL_STAGES, ...divisorsOf(layersEachStage), own.virtualStages]),
    sp: () => (mesh.tp > 1 ? [false, true] : [false]),
    shard: () => (mesh.dp * mesh.cp > 1 ? (Object.keys(SHARD_NAMES) as Layout["shard"][]) : ["none"]),
    recompute: () => [false, true],
    schedule: () => (mesh.pp > 1 ? [...new Set([...SCHEDULES, own.schedule])] : ["1f1b"]),
  };
  return (only[axis] as Choice[Name][] | undefined) ?? values[axis]();
}

/** The valid variants of a mesh that differ from `fixed` only in the axes `varied`. */
export function variantsOf(
  space: Space,
  fixed: Choice,
  varied: readonly Exclude<Axis, keyof Mesh>[] = ["virtualStages", "microBatch", ...METHODS],
): Choice[] {
  const all = varied.reduce(
    (choices, axis) =>
      choices.flatMap((choice) => valuesOf(space, fixed, axis).map((value) => ({ ...choice, [axis]: value }))),
    [fixed],
  );
  return all.filter((choice) => !faultOf(space, choice));
}

/** The axes that can make a variant of a valid mesh impossible. */
export const CONSTRAINED = ["sp", "schedule", "virtualStages", "microBatch"] as const;

/** Each valid mesh in its first variant, and one reason for each value that was asked for and has none. */
export function listMeshes(space: Space): { meshes: Choice[]; dropped: Dropped[] } {
  const { draft, hardware, devices, only } = space;
  const firstOf = (mesh: Choice): Choice => {
    // A mesh that cannot take the plainest variant can take none, unless the user has ruled that one out.
    const isPlainest = CONSTRAINED.every((axis) => !only[axis]);
    return (!isPlainest && variantsOf(space, mesh, CONSTRAINED)[0]) || mesh;
  };
  const all = everyMesh(space).map(firstOf);
  const valid = all.filter((choice) => !faultOf(space, choice));
  const faulty = (choice: Choice): Dropped => ({ choice, cause: faultOf(space, choice) ?? "" });
  if (valid.length === 0) {
    const examples = [...new Set(all.map((choice) => faulty(choice).cause))].slice(0, 3).join("; ");
    throw new InputError(
      `No layout works on ${devices} ${devices === 1 ? "device" : "devices"}: ${examples}. ` +
        "Change --devices or data.globalBatch, or allow more values.",
    );
  }
  const isSensible = ({ tp, cp }: Choice): boolean =>
    Boolean(hardware.local) ||
    ((Boolean(only.tp) || tp <= hardware.devicesPerNode) &&
      (Boolean(only.cp) || cp <= Math.max(1, draft.parallel.cp, draft.data.seqLength / MIN_CP_TOKENS)));
  const meshes = valid.some(isSensible) ? valid.filter(isSensible) : valid;
  const isPossible = (axis: Axis, value: number): boolean =>
    valid.some((mesh) => variantsOf(space, mesh, CONSTRAINED).some((choice) => choice[axis] === value));
  const dropped = SIZES.flatMap((axis) =>
    (only[axis] ?? [])
      .filter((value) => !isPossible(axis, value))
      .map((value) => faulty(all.find((choice) => choice[axis] === value) ?? { ...meshes[0], [axis]: value })),
  );
  return { meshes, dropped };
}

export function ascending(values: readonly number[]): number[] {
  return [...new Set(values)].sort((a, b) => a - b);
}

export function divisorsOf(value: number): number[] {
  const small = Array.from({ length: Math.floor(Math.sqrt(value)) }, (_, index) => index + 1);
  return ascending(small.filter((divisor) => value % divisor === 0).flatMap((divisor) => [divisor, value / divisor]));
}

function everyMesh({ draft: { model }, devices, only }: Space): Choice[] {
  const { experts } = architectureOf(model).sharding(model);
  const plainest = { virtualStages: 1, microBatch: 1, sp: false, shard: "none", recompute: false, schedule: "1f1b" };
  const variant = Object.fromEntries(
    Object.entries(plainest).map(([axis, value]) => [axis, only[axis as Axis]?.[0] ?? value]),
  );
  const sizes = (axis: keyof Mesh, rest: number): number[] =>
    only[axis] ?? divisorsOf(Number.isInteger(rest) ? rest : 1);
  return sizes("tp", devices).flatMap((tp) =>
    sizes("pp", devices / tp).flatMap((pp) =>
      sizes("cp", devices / tp / pp).flatMap((cp) =>
        (only.dp ?? [Math.ceil(devices / tp / pp / cp)]).flatMap((dp) =>
          sizes("ep", experts || 1).map((ep) => ({ tp, pp, cp, dp, ep, ...variant }) as Choice),
        ),
      ),
    ),
  );
}

const workloads = new WeakMap<Space, Workload>();

function faultOf(space: Space, choice: Choice): string | undefined {
  const [{ draft, hardware, devices, only }, { tp, pp, cp, dp, microBatch, schedule, virtualStages }] = [space, choice];
  if (tp * pp * cp * dp !== devices)
    return `tp × pp × cp × dp (${tp * pp * cp * dp}) must equal --devices (${devices})`;
  if (schedule === "dualpipe-v" && virtualStages === 2 && (only.virtualStages ?? VIRTUAL_STAGES).includes(1))
    return "dualpipe-v always has two chunks on a stage, so this is the same layout as virtualStages=1";
  const workload = cached(workloads, space, () => workloadOf(draft, maxWorkers(hardware)));
  return brokenRule(layoutOf(draft, choice), { ...workload, microBatch });
}

function layoutOf({ parallel }: DraftRecipe, { microBatch: _, recompute: __, ...layout }: Choice): Layout {
  return { ...parallel, ...layout };
}

function maxWorkers({ local }: Hardware): number {
  return local ? MAX_WORKERS : Number.POSITIVE_INFINITY;
}

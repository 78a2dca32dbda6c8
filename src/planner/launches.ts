/** The launches of one pass and their shaders, from the very programs that would run. It needs no device. */
import type { Program } from "../graph/program.ts";
import { wiringsOf } from "../graph/wiring.ts";
import { shaderOf } from "../kernels/shader.ts";
import type { Tuning } from "../kernels/tuning.ts";
import { Mailbox } from "../parallel/mailbox.ts";
import { Mesh } from "../parallel/mesh.ts";
import { Programs } from "../train/programs.ts";
import type { Recipe } from "../train/recipe-fields.ts";

export const PASSES = ["train"] as const;

export type Pass = (typeof PASSES)[number];

export interface ListedLaunch {
  kernel: string;
  /** The name of its shader's file. */
  shader: string;
  /** The invocations that have work. The last workgroup may start a few more. */
  threads: number;
  flops: number;
}

export interface LaunchListing {
  launches: ListedLaunch[];
  /** Each distinct shader's WGSL, by the name of its file. */
  shaders: Map<string, string>;
}

/** Every launch of rank 0, in order. */
export function listLaunches(recipe: Recipe, tuning: Tuning, _pass: Pass): LaunchListing {
  const shaders = new Map<string, string>();
  const files = new Map<string, string>();
  const launches = trainingPrograms(recipe, tuning)
    .flat()
    .filter((step) => step.kind === "launch")
    .map((launch): ListedLaunch => {
      const { name, grid, flops } = launch.kernel;
      const { source } = shaderOf(launch.kernel, wiringsOf(launch));
      const shader = files.get(source) ?? freeFileName(name, shaders);
      files.set(source, shader);
      shaders.set(shader, source);
      return { kernel: name, shader, threads: grid.tasks * grid.team, flops };
    });
  return { launches, shaders };
}

/** One micro-batch forward and backward through each of the rank's chunks, and then the update. */
function trainingPrograms(recipe: Recipe, tuning: Tuning): Program[] {
  const programs = new Programs(recipe, new Mesh(recipe.parallel, 0, new Mailbox()), tuning);
  const passes = programs.chunks.map((chunk) => programs.training(chunk));
  return [
    ...passes.map(([forward]) => forward),
    ...passes.map(([, backward]) => backward).reverse(),
    programs.reduction(),
    programs.update(),
  ];
}

/** One kernel may have several shaders, which differ in their types or in what they add. Later ones get a number. */
function freeFileName(kernel: string, taken: ReadonlyMap<string, string>): string {
  const stem = (kernel.toLowerCase().match(/[a-z0-9]+/g) ?? ["kernel"]).join("-");
  let name = `${stem}.wgsl`;
  for (let copy = 2; taken.has(name); copy++) name = `${stem}.${copy}.wgsl`;
  return name;
}

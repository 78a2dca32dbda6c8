/** What a run is called, and the words that tell it from the others. */
import { applicable, type Control, type Settings } from "../experiment/control.ts";
import { CONTROLS, type View } from "../experiment/experiments.ts";
import { type KeptRun, type RunRecord, startOf } from "./shelf.ts";

const DATE = new Intl.DateTimeFormat([], { dateStyle: "medium", timeStyle: "medium", hourCycle: "h23" });

/** Empty for a folder that the lab did not name. */
export function dateOf(run: Pick<RunRecord, "folder">): string {
  const start = startOf(run);
  return Number.isNaN(start.getTime()) ? "" : DATE.format(start);
}

export function nameOf(run: Pick<KeptRun, "folder" | "name">): string {
  return run.name ?? dateOf(run);
}

/** It keeps the letters of every language, and loses only what some file system refuses or takes for a path. */
export function fileNameOf(name: string): string {
  return name.replace(/[\\/:*?"<>|\p{Cc}]+/gu, "_").replace(/^[.\s]+/, "");
}

/** A run's model and text, and each setting in which it and the others are not all alike. */
export function describe(view: View, run: RunRecord, others: readonly Settings[]): string {
  const controlsOf = (settings: Settings): Control[] => applicable(CONTROLS[view], settings);
  const varies = (key: string): boolean =>
    others.some((other) => other[key] !== run.settings[key] && controlsOf(other).some((one) => one.key === key));
  // A run that is older than a control has no setting for it.
  const differences = controlsOf(run.settings)
    .filter(({ key, isLive }) => key !== "recipe" && !isLive && key in run.settings)
    .filter(({ key, hasOwnField }) => hasOwnField || varies(key))
    .map(({ key, label, shown }) => `${label.toLowerCase()} ${shown?.(run.settings[key]) ?? run.settings[key]}`);
  const columns = run.columns && `columns ${run.columns}`;
  return [run.settings.recipe, run.textName, columns, ...differences].filter(Boolean).join(", ");
}

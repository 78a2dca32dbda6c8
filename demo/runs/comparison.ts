/** The kept runs that are ticked, and how each one's curves look. */
import { signal } from "@preact/signals";
import type { Series } from "../components/chart.tsx";
import { dateOf, nameOf } from "./names.ts";
import type { Session } from "./session.ts";
import type { KeptRun } from "./shelf.ts";

/** runs.css has this many. A dash tells curves apart too, for eyes that cannot, and once the colours come round again. */
const COLOURS = 7;
const DASHES = [[], [6, 3], [2, 3], [10, 3, 2, 3]];

/** By folder. A run keeps its place, and so its colour, while others are ticked and unticked. */
const places = signal<Readonly<Record<string, number>>>({});

export interface Compared extends Pick<Series, "label" | "colour" | "dash"> {
  run: KeptRun;
}

export function othersOf({ kept, record }: Session): KeptRun[] {
  return kept.value.filter(({ folder }) => folder !== record.value?.folder);
}

export function comparedWith(session: Session): Compared[] {
  const runs = othersOf(session).filter(({ folder }) => folder in places.value);
  return runs.map((run) => {
    const place = places.value[run.folder];
    const hasNamesake = runs.some((other) => other !== run && other.name === run.name);
    const label = run.name && hasNamesake ? `${run.name}, ${dateOf(run)}` : nameOf(run);
    return { run, label, colour: `compared-${place % COLOURS}`, dash: DASHES[place % DASHES.length] };
  });
}

export function toggleCompared({ kept }: Session, folder: string): void {
  const { [folder]: place, ...others } = places.value;
  const taken = kept.value.map((run) => others[run.folder]);
  let free = 0;
  while (taken.includes(free)) free++;
  places.value = place === undefined ? { ...others, [folder]: free } : others;
}

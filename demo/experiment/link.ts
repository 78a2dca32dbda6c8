/** An experiment as the end of an address: `#/shard?parallel.tp=2&microBatches=4`. */
import { type Settings, unmetBy } from "./control.ts";
import { CONTROLS, VIEWS, type View } from "./experiments.ts";

export interface Link {
  view: View;
  /** Only those that it names. */
  settings: Settings;
  lesson?: string;
  /** In the course: a chapter's name or a file's path, and after a # one of its headings. */
  page?: string;
}

/** Released links have this name for the course. */
const FORMER_NAMES = new Map([["lessons", "course"]]);
const MAX_LENGTH = 4000;
const SHOWN_LENGTH = 40;

export function writeLink({ view, settings, lesson }: Link): string {
  // What starts empty and still is need not be said.
  const isUnset = (key: string): boolean => CONTROLS[view].some((known) => known.key === key && known.initial === "");
  const named = Object.fromEntries(Object.entries(settings).filter(([key, value]) => value !== "" || !isUnset(key)));
  const query = String(new URLSearchParams({ ...(lesson && { lesson }), ...named }));
  return `#/${view}${query && `?${query}`}`;
}

/** A link with a fault keeps its view, if it has one, but none of its settings. */
export function readLink(hash: string): Link & { fault?: string } {
  const [, name = "", query = ""] = /^#?\/?([^?]*)\??(.*)$/s.exec(hash) ?? [];
  const view = VIEWS.find((known) => known === (FORMER_NAMES.get(name) ?? (name || "train")));
  const refuse = (fault: string): ReturnType<typeof readLink> => ({ view: view ?? "train", settings: {}, fault });
  if (hash.length > MAX_LENGTH) return refuse(`It is ${hash.length} characters long, and the limit is ${MAX_LENGTH}.`);
  if (!view) return refuse(`There is no view ${quote(name)}. The views are ${VIEWS.join(", ")}.`);

  const entries = [...new URLSearchParams(query)];
  const isSetting = (key: string): boolean => key !== "lesson" && (key !== "page" || view !== "course");
  for (const [key, value] of entries.filter(([key]) => isSetting(key))) {
    const control = CONTROLS[view].find((known) => known.key === key);
    if (!control) return refuse(`This view has no setting ${quote(key)}.`);
    const wanted = unmetBy(control, value);
    if (wanted) return refuse(`${key} is ${quote(value)}, but must be ${wanted}.`);
  }
  const { lesson, page, ...settings } = Object.fromEntries(entries);
  return { view, settings, lesson, page };
}

function quote(text: string): string {
  return `"${text.length > SHOWN_LENGTH ? `${text.slice(0, SHOWN_LENGTH)}…` : text}"`;
}

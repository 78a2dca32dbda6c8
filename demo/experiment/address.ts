/** Keeps the page's state and its address in step. Following a link only ever fills in a form. */
import { batch, effect, signal } from "@preact/signals";
import { recall, remember } from "../shell/preferences.ts";
import type { Problem } from "../shell/problem.ts";
import { webGpu } from "../shell/webgpu.ts";
import { promptsFor } from "../train/prompts.ts";
import type { Settings } from "./control.ts";
import { CONTROLS, type View } from "./experiments.ts";
import { type Link, readLink, writeLink } from "./link.ts";

export const view = signal<View>("train");
export const lesson = signal<string | undefined>(undefined);
export const page = signal<string | undefined>(undefined);
export const addressProblem = signal<Problem | undefined>(undefined);

/** For the views whose settings a link or the user has chosen. */
const chosen = signal<Partial<Record<View, Settings>>>({});

/** Each view's lesson, so that its tab leads back to it. */
const lessons: Partial<Record<View, string>> = {};
effect(() => {
  lessons[view.value] = lesson.value;
});

/** The folders of the user's own run and text. No link has them. */
export interface Work {
  run?: string;
  text?: string;
}

export interface Arrival extends Work {
  isLink?: boolean;
}

/** What each view has on show. */
const shown = signal<Partial<Record<View, Work>>>({});
/** What the address last asked each view to show. Every arrival is a new object, even if it asks for the same. */
const arrivals = signal<Partial<Record<View, Arrival>>>({});

export function arrivalAt(name: View): Arrival | undefined {
  return arrivals.value[name];
}

/** Notes what is on show, for a reload. */
export function setShown(name: View, work: Work): void {
  shown.value = { ...shown.peek(), [name]: work };
}

/** Notes what the user is working on, for an address that names no experiment. */
export function rememberWork(name: View, { run = "", text = "" }: Work): void {
  remember(`${name}-run`, run);
  remember(`${name}-text`, text);
}

function recallWork(name: View): Work {
  return { run: recall(`${name}-run`) || undefined, text: recall(`${name}-text`) || undefined };
}

export function initialSettings(name: View): Settings {
  return Object.fromEntries(
    CONTROLS[name].map(({ key, initial, onGpu }) => [key, (webGpu.isFast && onGpu) || initial]),
  );
}

export function settingsOf(name: View): Settings {
  return chosen.value[name] ?? initialSettings(name);
}

export function isChosen(name: View): boolean {
  return name in chosen.value;
}

export function change(name: View, changes: Settings): void {
  batch(() => {
    if (name === view.peek()) addressProblem.value = undefined;
    chosen.value = {
      ...chosen.value,
      [name]: { ...settingsOf(name), ...promptsFor(name, settingsOf(name), changes), ...changes },
    };
  });
}

/** It names no experiment, so it leads to the view as the user left it. */
export function linkTo(name: View): string {
  return writeLink({ view: name, settings: {}, lesson: name === view.value ? lesson.value : lessons[name] });
}

/**
 * The user's own address and a link from someone else can be the same, letter for letter. They are told apart by
 * the history entry's state, which a reload, Back and a restored tab keep, and which a link never has.
 */
function arrivalOf({ view: name, settings, fault }: Link & { fault?: string }, isReload: boolean): Arrival | undefined {
  if (fault) return { isLink: true };
  if (Object.keys(settings).length === 0) return isChosen(name) ? undefined : recallWork(name);
  // A tab that an earlier release opened has no state.
  return history.state?.work ?? (isReload ? recallWork(name) : { isLink: true });
}

/** The address as it was last read or written. */
let lastHash = "";

/** Once a view is in use its address has every setting, so that it means the same on any adapter. */
function writeAddress(): void {
  const [settings, work = {}] = [chosen.value[view.value], shown.value[view.value]];
  if (settings && !addressProblem.value)
    history.replaceState({ work }, "", writeLink({ view: view.value, settings, lesson: lesson.value }));
  lastHash = location.hash;
}

export function followAddress(): void {
  const read = (isReload: boolean): void => {
    const link = readLink(location.hash);
    const arrival = arrivalOf(link, isReload);
    if (link.view !== view.value) scrollTo(0, 0);
    batch(() => {
      view.value = link.view;
      lesson.value = link.lesson;
      page.value = link.page;
      addressProblem.value = link.fault
        ? {
            title: "This link's experiment cannot be read",
            cause: link.fault,
            advice: "Its settings have been left out.",
          }
        : undefined;
      if (link.fault) {
        const { [link.view]: _, ...others } = chosen.value;
        chosen.value = others;
      }
      if (Object.keys(link.settings).length > 0) change(link.view, { ...initialSettings(link.view), ...link.settings });
      if (!arrival) return;
      arrivals.value = { ...arrivals.value, [link.view]: { ...arrival } };
      setShown(link.view, { run: arrival.run, text: arrival.text });
    });
    writeAddress();
  };
  const [navigation] = performance.getEntriesByType("navigation") as PerformanceNavigationTiming[];
  read(navigation?.type === "reload");
  addEventListener("hashchange", () => read(false));
  // Back may lead from a link to the user's own run at the very same address, and then there is no hashchange.
  addEventListener("popstate", ({ state }) => state && location.hash === lastHash && read(false));
  effect(writeAddress);
}

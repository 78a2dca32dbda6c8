/** Keeps the page's state and its address in step. Following a link only ever fills in a form. */
import { batch, effect, signal } from "@preact/signals";
import type { Problem } from "../shell/problem.ts";
import { webGpu } from "../shell/webgpu.ts";
import type { Settings } from "./control.ts";
import { CONTROLS, type View } from "./experiments.ts";
import { readLink, writeLink } from "./link.ts";

export const view = signal<View>("train");
export const lesson = signal<string | undefined>(undefined);
export const addressProblem = signal<Problem | undefined>(undefined);

/** For the views whose settings a link or the visitor has chosen. */
const chosen = signal<Partial<Record<View, Settings>>>({});

/** Each view's lesson, so that its tab leads back to it. */
const lessons: Partial<Record<View, string>> = {};
effect(() => {
  lessons[view.value] = lesson.value;
});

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
  addressProblem.value = undefined;
  chosen.value = { ...chosen.value, [name]: { ...settingsOf(name), ...changes } };
}

/** Once a view is in use its link has every setting, so that it means the same on any adapter. */
export function linkTo(name: View): string {
  const itsLesson = name === view.value ? lesson.value : lessons[name];
  return writeLink({ view: name, settings: chosen.value[name] ?? {}, lesson: itsLesson });
}

export function followAddress(): void {
  const read = (): void => {
    const link = readLink(location.hash);
    if (link.view !== view.value) scrollTo(0, 0);
    batch(() => {
      view.value = link.view;
      lesson.value = link.lesson;
      addressProblem.value = link.fault
        ? {
            title: "This link's experiment cannot be read",
            cause: link.fault,
            advice: "Its settings have been left out.",
          }
        : undefined;
      if (Object.keys(link.settings).length > 0) change(link.view, { ...initialSettings(link.view), ...link.settings });
    });
  };
  read();
  addEventListener("hashchange", read);
  effect(() => {
    const settings = chosen.value[view.value];
    if (settings) history.replaceState(null, "", writeLink({ view: view.value, settings, lesson: lesson.value }));
  });
}

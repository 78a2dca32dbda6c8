/** What the reader has done in the course. It stays in this browser. */
import { type Signal, signal } from "@preact/signals";
import { recall, remember } from "../shell/preferences.ts";

const kept = new Map<string, Signal<string>>();

/** A text that outlasts a reload. */
function remembered(name: string): Signal<string> {
  const known = kept.get(name);
  if (known) return known;
  const text = signal(recall(name) ?? "");
  text.subscribe((value) => value !== (recall(name) ?? "") && remember(name, value));
  kept.set(name, text);
  return text;
}

export function predictionOf(chapter: string): Signal<string> {
  return remembered(`course-${chapter}-prediction`);
}

export function isDone(chapter: string): boolean {
  return remembered(`course-${chapter}-done`).value === "true";
}

export function setDone(chapter: string, done: boolean): void {
  remembered(`course-${chapter}-done`).value = String(done);
}

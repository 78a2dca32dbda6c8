import { signal } from "@preact/signals";
import { recall, remember } from "./preferences.ts";

const system = matchMedia("(prefers-color-scheme: dark)");
const isDark = signal(false);
const colours = new Map<string, string>();

function apply(choice = recall("theme")): void {
  const isChosen = choice === "light" || choice === "dark";
  document.documentElement.dataset.theme = isChosen ? choice : "system";
  colours.clear();
  isDark.value = isChosen ? choice === "dark" : system.matches;
}

apply();
system.addEventListener("change", () => apply());

export function otherTheme(): "light" | "dark" {
  return isDark.value ? "light" : "dark";
}

export function switchTheme(): void {
  remember("theme", otherTheme());
  apply(otherTheme());
}

/** A colour of theme.css, for a canvas, which cannot use variables. Whoever reads `otherTheme` hears when it changes. */
export function colourOf(name: string): string {
  if (!colours.has(name)) {
    const probe = document.body.appendChild(document.createElement("i"));
    probe.style.color = `var(--${name})`;
    colours.set(name, getComputedStyle(probe).color);
    probe.remove();
  }
  return colours.get(name) ?? "";
}

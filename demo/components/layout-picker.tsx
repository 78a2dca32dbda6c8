import type { VNode } from "preact";
import { currentLayout, PRESETS, setLayout } from "../run/layouts.ts";
import type { Run } from "../run/run.ts";

/** A run keeps its layout, so picking another one puts a stopped run aside. */
export function LayoutPicker({ run }: { run: Run }): VNode {
  const layout = currentLayout();
  const choices = { ...PRESETS, [layout]: PRESETS[layout] ?? layout.replaceAll("&", ", ") };
  const pick = (event: Event): void => {
    setLayout((event.currentTarget as HTMLSelectElement).value);
    run.reset();
  };
  return (
    <select aria-label="Workers" disabled={!run.canStart.value} onChange={pick}>
      {Object.entries(choices).map(([query, label]) => (
        <option key={query} value={query} selected={query === layout}>
          {label}
        </option>
      ))}
    </select>
  );
}

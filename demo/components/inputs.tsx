import type { Signal } from "@preact/signals";
import type { ComponentChildren, VNode } from "preact";
import { useEffect } from "preact/hooks";
import { Button } from "./button.tsx";
import { range } from "./format.ts";

/** Picks one of `count` things by its number. */
export function Picker({ label, count, picked }: { label: string; count: number; picked: Signal<number> }): VNode {
  return (
    <label class="inline">
      {label}
      <select
        value={picked.value}
        onChange={(event) => {
          picked.value = Number(event.currentTarget.value);
        }}
      >
        {range(count).map((index) => (
          <option key={index} value={index}>
            {index}
          </option>
        ))}
      </select>
    </label>
  );
}

interface StepperProps {
  label: string;
  count: number;
  at: Signal<number>;
  isPlaying: Signal<boolean>;
  /** Says where it is. */
  children: ComponentChildren;
}

const STEP_MS = 250;

/** Goes through `count` moments, by hand or by itself. */
export function Stepper({ label, count, at, isPlaying, children }: StepperProps): VNode {
  const last = count - 1;
  const index = Math.min(at.value, last);
  const goTo = (next: number): void => {
    [at.value, isPlaying.value] = [next, false];
  };
  useEffect(() => {
    if (!isPlaying.value) return;
    const timer = setInterval(() => (at.value >= last ? goTo(last) : at.value++), STEP_MS);
    return () => clearInterval(timer);
  }, [isPlaying.value, last]);
  const toggle = (): void => {
    if (index === last) at.value = 0;
    isPlaying.value = !isPlaying.value;
  };
  return (
    <fieldset class="stepper" aria-label={label}>
      <Button onPress={toggle}>{isPlaying.value ? "Stop" : "Play"}</Button>
      <Button isEnabled={index > 0} onPress={() => goTo(index - 1)}>
        Back
      </Button>
      <Button isEnabled={index < last} onPress={() => goTo(index + 1)}>
        Next
      </Button>
      <input
        type="range"
        aria-label={label}
        min={0}
        max={last}
        value={index}
        onInput={(event) => goTo(event.currentTarget.valueAsNumber)}
      />
      <p class="note">{children}</p>
    </fieldset>
  );
}

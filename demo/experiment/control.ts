/** One setting of an experiment. The same description draws its field, and bounds what a link may ask for. */

/** By each control's key, as text. */
export type Settings = Readonly<Record<string, string>>;

export interface Control {
  /** With a dot in it, a recipe field. */
  key: string;
  label: string;
  allows: readonly string[] | { min: number; max: number } | { length: number };
  initial: string;
  /** The initial value where there is a real GPU. */
  onGpu?: string;
  /** What the library assumes where the recipe is silent. A command need not repeat it. */
  implied?: string;
  /** Its field is among the results, not in the form, and changing it leaves a run as it is. */
  isLive?: boolean;
  appliesTo?(settings: Settings): boolean;
}

/** What the value must be, if it is not that. */
export function unmetBy({ allows }: Control, value: string): string | undefined {
  if ("min" in allows) {
    const isValid = /^\d+$/.test(value) && Number(value) >= allows.min && Number(value) <= allows.max;
    return isValid ? undefined : `a whole number from ${allows.min} to ${allows.max}`;
  }
  if (Array.isArray(allows)) return allows.includes(value) ? undefined : `one of ${allows.join(", ")}`;
  return value.length <= allows.length ? undefined : `at most ${allows.length} characters`;
}

export function applicable(controls: readonly Control[], settings: Settings): Control[] {
  return controls.filter(({ appliesTo }) => appliesTo?.(settings) ?? true);
}

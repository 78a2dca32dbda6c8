import type { Settings } from "../experiment/control.ts";
import type { Problem } from "./problem.ts";

/** A rule such as "ep must divide dp" has several controls in it. The one at fault is the one whose change broke it. */
export class Blame {
  private last: { settings: Settings; problem?: Problem } | undefined;

  /** It must hear of the settings that work too, with no problem. */
  assign(settings: Settings, found: Problem | undefined): Problem | undefined {
    const { last } = this;
    const changed = Object.keys(settings).filter((key) => settings[key] !== last?.settings[key]);
    let field = found?.field;
    if (found && found.cause === last?.problem?.cause) field = last?.problem?.field;
    else if (changed.length === 1) [field] = changed;
    this.last = { settings, problem: found && { ...found, field } };
    return this.last.problem;
  }
}

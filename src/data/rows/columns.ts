// `data.columns`: which of a file's columns play which part, where their names do not say so.
import { didYouMean, InputError } from "../../errors.ts";
import { columnsOf, PARTS, SHAPES, type Shape } from "./shapes.ts";

const SHAPE_COLUMNS = new Set(SHAPES.flatMap(columnsOf));
const KNOWN_COLUMNS = new Set([...SHAPE_COLUMNS, ...Object.values(PARTS).flat()]);
const USUAL_PARTS = "text, prompt, context, completion, messages, system, input_ids and labels";

/** Neither case, nor spaces around a name, nor how an accent is encoded tell one column from another. */
export function spelling(name: string): string {
  return name.trim().toLowerCase().normalize();
}

export class Columns {
  /** From a part to the column that plays it, as it was typed. An empty name says that none does. */
  readonly chosen = new Map<string, string>();
  /** The shapes that use every column that was chosen. */
  readonly shapes: readonly Shape[];

  /** `setting` is such as "prompt=question,completion=answer". */
  constructor(setting = "") {
    const refuse = (fault: string): InputError => new InputError(`data.columns ${fault}`, "data.columns");
    for (const entry of setting.split(",").filter((entry) => entry.trim() !== "")) {
      const [, typed, column] = /^([^=]*)=(.*)$/s.exec(entry) ?? [];
      if (column === undefined) throw refuse(`has "${entry}", but each entry is part=column, such as text=body.`);
      const name = spelling(typed);
      if (!KNOWN_COLUMNS.has(name)) {
        const hint = KNOWN_COLUMNS.has(spelling(column))
          ? `The part comes first, as in ${column.trim()}=${typed.trim()}.`
          : didYouMean(name, [...KNOWN_COLUMNS], `The usual ones are ${USUAL_PARTS}.`);
        throw refuse(`names the part "${name}", and there is none. ${hint}`);
      }
      const part = Object.entries(PARTS).find(([, names]) => names.includes(name))?.[0] ?? name;
      if (this.chosen.has(part)) throw refuse(`names the part "${part}" twice. Keep one.`);
      this.chosen.set(part, column.trim());
    }
    const wanted = [...this.chosen].flatMap(([part, column]) => (column && SHAPE_COLUMNS.has(part) ? [part] : []));
    this.shapes = SHAPES.filter((shape) => wanted.every((part) => columnsOf(shape).includes(part)));
    if (this.shapes.length === 0) {
      throw refuse(`names ${wanted.join(" and ")}, and no row has all of those. Name text, or prompt and completion.`);
    }
  }

  /** Whether a table's reader should read this column. One of images may be large, so only a model that sees has it. */
  isWanted(written: string, seesImages = false): boolean {
    const name = spelling(written);
    if (!seesImages && [...PARTS.images, ...PARTS.videos].includes(name)) return false;
    const isChosen = (column: string): boolean => `${spelling(column)}.`.startsWith(`${name}.`) && name !== "";
    return this.standsForItself(name) || [...this.chosen.values()].some(isChosen);
  }

  /** A known name loses its meaning when its part is given to another column, or when it is given another part. */
  standsForItself(name: string): boolean {
    const displaces = ([part, column]: [string, string]): boolean =>
      spelling(column) === name || (PARTS[part as keyof typeof PARTS] ?? [part]).includes(name);
    return KNOWN_COLUMNS.has(name) && ![...this.chosen].some(displaces);
  }
}

/** For data that is not made of rows. */
export function refuseColumns(setting: string | undefined, path: string): void {
  if (!setting?.trim()) return;
  throw new InputError(`data.columns is set, but ${path} has no columns. Leave it out.`, "data.columns");
}

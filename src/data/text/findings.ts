import { count } from "../../io/format.ts";

export interface Place {
  path: string;
  /** Such as "line 3". Absent for a whole text file. */
  at?: string;
}

export function describe({ path, at }: Place): string {
  return at ? `${path}, ${at}` : path;
}

export function counted(amount: number, noun: string): string {
  return `${count(amount)} ${noun}${amount === 1 ? "" : "s"}`;
}

/** Gathers what is wrong with the data, so that a fault in a million rows is still one warning. */
export class Findings {
  /** How many rows or text files have been read. */
  seen = 0;
  readonly #others: string[] = [];
  readonly #faults = new Map<string, { first: Place; times: number }>();

  constructor(private readonly path: string) {}

  warn(message: string): void {
    this.#others.push(message);
  }

  /** `fault` ends a sentence that begins "3 of 10 rows". */
  add(place: Place, fault: string): void {
    const found = this.#faults.get(fault);
    if (found) found.times++;
    else this.#faults.set(fault, { first: place, times: 1 });
  }

  warnings(): string[] {
    const faults = [...this.#faults].map(([fault, { first, times }]) => {
      const where = first.path === this.path ? first.at : describe(first);
      return `${this.path}: ${count(times)} of ${counted(this.seen, first.at ? "row" : "file")} (first at ${where}) ${fault}`;
    });
    return [...this.#others, ...faults];
  }
}

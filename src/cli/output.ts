/** Results go to standard output, and all else to standard error. */
import type { Command } from "commander";
import type { AdapterSummary } from "../gpu/adapter.ts";

/** Text from a file or a model must not be able to steer the terminal. */
export function printable(text: string): string {
  return text.replace(/[^\P{Cc}\n\t]/gu, "\uFFFD");
}

export function note(text: string): void {
  console.error("%s", printable(text));
}

export function warn(warnings: readonly string[]): void {
  for (const warning of warnings) note(`warning: ${warning}`);
}

export function wantsJson(command: Command): boolean {
  return command.optsWithGlobals().json === true;
}

/** Prints `value` if the user asked for JSON, and `text` otherwise. */
export function printResult(command: Command, value: unknown, text: string): void {
  console.log("%s", wantsJson(command) ? JSON.stringify(value, null, 2) : printable(text));
}

/** Aligns each column to the left, or to the right if it starts with a digit in its last row. */
export function table(rows: readonly (readonly string[])[]): string {
  const last = rows[rows.length - 1];
  const widths = last.map((_, column) => Math.max(...rows.map((row) => row[column].length)));
  const align = (cell: string, column: number): string =>
    /^\d/.test(last[column]) ? cell.padStart(widths[column]) : cell.padEnd(widths[column]);
  return rows.map((row) => row.map(align).join("  ").trimEnd()).join("\n");
}

export function count(value: number): string {
  return Math.round(value).toLocaleString("en");
}

export function describeAdapter({ name, class: kind }: AdapterSummary): string {
  return kind === "software" ? `${name}, a software adapter that runs on the CPU` : name;
}

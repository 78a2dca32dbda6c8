/** Aligns each column to the left, or to the right if `isNumeric` says so: by default, if its last cell is a number. */
export function table(
  rows: readonly (readonly string[])[],
  isNumeric: readonly boolean[] = rows[rows.length - 1].map((cell) => /^\d/.test(cell)),
): string {
  const widths = isNumeric.map((_, column) => Math.max(...rows.map((row) => row[column].length)));
  const align = (cell: string, column: number): string =>
    isNumeric[column] ? cell.padStart(widths[column]) : cell.padEnd(widths[column]);
  return rows.map((row) => row.map(align).join("  ").trimEnd()).join("\n");
}

export function count(value: number): string {
  return Math.round(value).toLocaleString("en");
}

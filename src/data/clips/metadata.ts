// Hugging Face's ImageFolder layout: each line of metadata.jsonl describes one file, named relative to it.
import { InputError } from "../../errors.ts";
import { findJsonFault } from "../../io/json-syntax.ts";
import { decodeText } from "../../io/text.ts";
import { splitPath } from "../../io/walk.ts";
import { captionIn, type Fields, isFields, parsePythonJson } from "./captions.ts";
import type { Findings } from "./findings.ts";
import type { FileSet } from "./samples.ts";

export const METADATA = /(^|\/)metadata\.jsonl$/i;
const OTHER_METADATA = /(^|\/)metadata\.(csv|parquet)$/i;

/** The row of each file that has one, by the file's name. */
export async function readMetadata({ prefix, files }: FileSet, findings: Findings): Promise<Map<string, Fields>> {
  // macOS may store an accented name in another form than the one that was typed.
  const names = new Map(files.map(({ name }) => [name.normalize(), name]));
  const rows = new Map<string, Fields>();
  // A table nearer to the file goes first.
  for (const file of files.toSorted((a, b) => b.name.length - a.name.length)) {
    const path = prefix + file.name;
    if (OTHER_METADATA.test(file.name)) findings.add("otherMetadata", path);
    if (!METADATA.test(file.name) || !file.size) continue;
    const lines = decodeText(await file.read(), path).split("\n");
    for (const [index, line] of lines.entries()) {
      if (line.trim() === "") continue;
      const place = `${path}, line ${index + 1}`;
      const { fileName, row } = parseRow(line.trim(), place);
      const name = names.get(resolve(splitPath(file.name)[0] + fileName).normalize());
      if (name === undefined) findings.add("rowWithoutFile", fileName, place);
      else if (rows.has(name)) findings.add("repeatedRow", fileName, place);
      else {
        if (captionIn(row) === undefined) findings.add("rowWithoutCaption", fileName, place);
        rows.set(name, row);
      }
    }
  }
  return rows;
}

function parseRow(line: string, place: string): { fileName: string; row: Fields } {
  const fix = 'Write one object on each line, such as {"file_name": "cat.png", "text": "a cat"}.';
  let row: unknown;
  try {
    row = parsePythonJson(line);
  } catch {
    throw new InputError(`${place}: not valid JSON: ${findJsonFault(line)?.cause ?? "it cannot be parsed"}. ${fix}`);
  }
  if (!isFields(row) || typeof row.file_name !== "string") throw new InputError(`${place}: no "file_name". ${fix}`);
  return { fileName: row.file_name, row };
}

function resolve(path: string): string {
  const names: string[] = [];
  for (const name of path.split(/[\\/]/)) {
    if (name === ".." && names.length > 0) names.pop();
    else if (name !== "" && name !== ".") names.push(name);
  }
  return names.join("/");
}

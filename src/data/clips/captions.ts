// What the files beside an image or latent say about it.
import { InputError } from "../../errors.ts";
import type { LazyFile } from "../../io/tar.ts";
import { decodeText } from "../../io/text.ts";
import type { ClipOptions } from "./clip.ts";
import { LeftOut } from "./findings.ts";
import { readSampleFile, type Sample, unlessUnreadable } from "./samples.ts";

export type Fields = Readonly<Record<string, unknown>>;

export interface Description {
  caption?: string;
  fps?: number;
  score?: number;
}

export function isFields(value: unknown): value is Fields {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

/** Python writes a missing number as NaN, which JSON lacks. Strings are matched so that they are passed over. */
export function parsePythonJson(text: string): unknown {
  return JSON.parse(text.replace(/("(?:[^"\\]|\\.)*"?)|NaN|-?Infinity/g, (_, string?: string) => string ?? "null"));
}

/** Of several captions, as COCO has, this is the first. */
export function captionIn(fields: Fields): string | undefined {
  const captions = [fields.caption, fields.text]
    .map((value): unknown => (Array.isArray(value) ? value[0] : value))
    .filter((value) => typeof value === "string" || typeof value === "number")
    .map((value) => String(value).trim());
  return captions.find((caption) => caption !== "") ?? captions[0];
}

export function classCaption(label: number, file: string, { classes }: ClipOptions): string {
  if (!classes) return String(label);
  if (label < classes.length) return classes[label];
  throw new InputError(
    `${file} has the label ${label}, but data.classes has only ${classes.length} names. ` +
      `Give one for each label from 0, at least ${label + 1}.`,
    "data.classes",
  );
}

/** `row` is the sample's line of metadata.jsonl. */
export async function describe(sample: Sample, row: Fields, options: ClipOptions): Promise<Description> {
  const json = sample.json ? await readFields(sample.json) : {};
  const caption =
    (sample.text && (await readSideText(sample.text))) ||
    captionIn(json) ||
    captionIn(row) ||
    (sample.label && classCaption(await readLabel(sample.label), sample.name, options)) ||
    sample.folder?.replaceAll("_", " ").normalize() ||
    options.caption;
  const fields = { ...row, ...json };
  const fps = numberIn(fields.framerate) ?? numberIn(fields.fps);
  return { caption, fps: fps !== undefined && fps > 0 ? fps : undefined, score: numberIn(fields.aesthetic_score) };
}

async function readSideText(file: LazyFile): Promise<string> {
  return unlessUnreadable(async () => decodeText(await readSampleFile(file), file.name).trim());
}

async function readFields(file: LazyFile): Promise<Fields> {
  const text = await readSideText(file);
  try {
    const value = parsePythonJson(text);
    return isFields(value) ? value : {};
  } catch {
    throw new LeftOut("unreadable", `${file.name} is not valid JSON`);
  }
}

async function readLabel(file: LazyFile): Promise<number> {
  const text = await readSideText(file);
  if (!/^\d+$/.test(text)) throw new LeftOut("unreadable", `${file.name} is not a class number`);
  return Number(text);
}

/** Numbers also come quoted, and ffprobe gives a frame rate as "30000/1001". */
function numberIn(value: unknown): number | undefined {
  if (typeof value !== "number" && typeof value !== "string") return undefined;
  const [numerator, denominator = "1"] = String(value).split("/");
  const number = Number(numerator) / Number(denominator);
  return numerator.trim() !== "" && Number.isFinite(number) ? number : undefined;
}

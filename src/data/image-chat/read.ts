// Reads chats and their images from files. Tokens stay in memory, and pixels only as far as there is room.
import { InputError, withContext } from "../../errors.ts";
import { csvRows } from "../../io/csv.ts";
import type { FileOptions } from "../../io/host.ts";
import { jsonRows } from "../../io/json-rows.ts";
import { parquetRows } from "../../io/parquet.ts";
import type { Row } from "../../io/rows.ts";
import type { Store } from "../../io/store.ts";
import { contentsOf } from "../../io/streams.ts";
import { decodeChunks } from "../../io/text.ts";
import { sum } from "../../kernels/kernel.ts";
import { digestOf, fingerprintOf } from "../clips/fingerprint.ts";
import { encodeAnswers } from "../text/encode-answers.ts";
import { describe, Findings, type Place } from "../text/findings.ts";
import { findSources, type Source, type Sources } from "../text/sources.ts";
import { type ImageExample, imageExampleOf, isImageChatField } from "./example.ts";
import { type ImageFile, ImageFiles, imagePath } from "./image-files.ts";
import { expandImages, imageStarts, questionIn } from "./marks.ts";
import type { ChatRow, Chats, Grid, ImageSettings, PlacedRow, Vocabulary } from "./row.ts";

/** Fewer rows than this are read before a bar could be seen. */
const MIN_REPORTED_ROWS = 200;
const KIND_NAMES = { chat: "a chat", ids: "token ids" };

type PlacedExample = ImageExample & { place: Place };

export interface Examples {
  examples: PlacedExample[];
  isTokenized: boolean;
  findings: Findings;
}

/** There is at least one, and all are of one kind. No image is opened yet, so a malformed row is heard of at once. */
export async function readImageExamples(store: Store, path: string): Promise<Examples> {
  const sources = await findSources(store, path);
  const findings = new Findings(path);
  // A folder's other files are its images, so those are not worth a warning.
  for (const warning of sources.warnings) if (!warning.includes("are skipped")) findings.warn(warning);
  const examples: PlacedExample[] = [];
  for (const file of sources.files) {
    for await (const { fields, at } of rowsIn(sources, file, findings)) {
      findings.seen++;
      const place = { path: file.path, at };
      const example = withContext(describe(place), () => imageExampleOf(fields));
      const [first] = examples;
      if (example && first && example.kind !== first.kind) {
        throw new InputError(
          `${describe(place)}: the row is ${KIND_NAMES[example.kind]}, but the first (${describe(first.place)}) is ` +
            `${KIND_NAMES[first.kind]}. Give every row the same fields.`,
        );
      }
      if (example?.doubt) findings.add(place, example.doubt);
      if (example) examples.push({ ...example, place });
      else findings.add(place, "had no text, and will be skipped.");
    }
  }
  if (examples.length === 0) throw new InputError(`${path} is empty. Give a JSONL file of chats.`);
  return { examples, isTokenized: examples[0].kind === "ids", findings };
}

function rowsIn({ store }: Sources, { path, size, format }: Source, findings: Findings): AsyncIterable<Row> {
  if (format === "text") throw new InputError(`${path} is not a file of rows. Give chats in a .jsonl or .json file.`);
  if (format === "parquet") return parquetRows(store, path, size, isImageChatField);
  const text = decodeChunks(contentsOf(store, path, size), path);
  return format === "json"
    ? jsonRows(text, path)
    : csvRows(text, path, isImageChatField, (message) => findings.warn(message));
}

/** A row with an image that cannot be used is left out, and counted. */
export async function encodeExamples(
  store: Store,
  { examples, findings }: Examples,
  vocabulary: Vocabulary,
  settings: ImageSettings,
  onProgress?: FileOptions["onProgress"],
): Promise<Chats> {
  const files = new ImageFiles(store, settings);
  const firstOfFault = new Map<string, string>();
  const imagesOf = async ({ paths, place }: PlacedExample): Promise<ImageFile[] | undefined> => {
    const images: ImageFile[] = [];
    for (const path of paths.map((written) => imagePath(place.path, written))) {
      const image = await files.open(path);
      if ("fault" in image) {
        const such = firstOfFault.get(image.fault) ?? `${path} (${image.cause})`;
        firstOfFault.set(image.fault, such);
        findings.add(place, `had an image that is ${image.fault}, such as ${such}, and will be left out.`);
        return undefined;
      }
      images.push(image);
    }
    return images;
  };
  const report = await reporter(store, examples, onProgress);

  const rows: PlacedRow[] = [];
  const parts: string[][] = [];
  for (const [index, example] of examples.entries()) {
    report(index);
    const images = await imagesOf(example);
    if (!images) continue;
    const grids = images.map(({ grid }) => grid);
    const row = withContext(describe(example.place), () => encodeExample(example, grids, vocabulary));
    if (example.kind === "ids" && example.isMasked) {
      findings.add(example.place, 'had zeros in "attention_mask", which is ignored. Save the rows without padding.');
    }
    rows.push({ ...row, images, place: example.place });
    parts.push([await digestOfTokens(row), ...images.map(({ digest }) => digest)]);
  }
  report(examples.length);
  return { rows, findings, fingerprint: await fingerprintOf(parts) };
}

export function encodeExample(
  example: ImageExample,
  grids: readonly Grid[],
  { tokenizer, imageId, vocab }: Vocabulary,
): Omit<ChatRow, "images"> {
  if (example.kind === "chat") {
    if (!tokenizer || imageId === undefined) throw new RangeError("A chat needs a tokenizer with the image tokens.");
    const { ids, labels } = expandImages(encodeAnswers(example, tokenizer), grids, imageId);
    return {
      ids,
      labels,
      starts: imageStarts(ids, grids, imageId),
      question: questionIn(example.messages, grids.length),
    };
  }
  const { ids, labels } = example;
  for (const [field, tokens] of Object.entries({ input_ids: ids, labels })) {
    const outside = tokens.findIndex((token) => token >= vocab);
    if (outside < 0) continue;
    throw new InputError(
      `${field}[${outside}] is ${tokens[outside]}, but the model's vocabulary has only ${vocab} tokens. Raise ` +
        "model.vocab above the largest token, or tokenize with the model's own tokenizer.",
    );
  }
  if (imageId !== undefined) return { ids, labels, starts: imageStarts(ids, grids, imageId) };
  if (grids.length === 0) return { ids, labels, starts: [] };
  throw new InputError('the row has "images", but nothing says which token stands for them. Set model.imageId.');
}

export function digestOfTokens({ ids, labels }: Pick<ChatRow, "ids" | "labels">): Promise<string> {
  return digestOf(new Uint8Array(Int32Array.from([...ids, ...labels]).buffer));
}

/** Progress is in bytes, so each row is taken to have images of the mean size of the first rows'. */
async function reporter(
  store: Store,
  examples: readonly PlacedExample[],
  onProgress: FileOptions["onProgress"],
): Promise<(rows: number) => void> {
  if (!onProgress || examples.length < MIN_REPORTED_ROWS) return () => {};
  const paths = examples
    .slice(0, MIN_REPORTED_ROWS)
    .flatMap(({ paths, place }) => paths.map((path) => imagePath(place.path, path)));
  const entries = await Promise.all(paths.map((path) => store.stat(path).catch(() => undefined)));
  const each = Math.ceil(sum(entries.map((entry) => (entry?.kind === "file" ? entry.size : 0))) / MIN_REPORTED_ROWS);
  if (each === 0) return () => {};
  return (rows) => onProgress({ task: "Checking the images", done: rows * each, total: examples.length * each });
}

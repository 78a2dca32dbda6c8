import { InputError, messageOf } from "../errors.ts";
import { findJsonFault } from "../io/json-syntax.ts";
import { IGNORED_LABEL } from "./dataset.ts";

const ROW_FORMAT = 'Each line must be one object, such as {"input_ids": [5, 8, 2]}';

export interface TokenRow {
  ids: Int32Array;
  labels: Int32Array;
  /** Whether an "attention_mask" hides some of its tokens. */
  masked: boolean;
}

/** One line of a JSONL file. `place` names the file and line in messages. */
export function parseRow(line: string, place: string, vocab: number): TokenRow {
  const row = parseObject(line, place);
  if (!("input_ids" in row)) {
    const fields = Object.keys(row).length > 0 ? `, only ${preview(Object.keys(row))}` : "";
    throw new InputError(
      `${place}: the row has no "input_ids"${fields}. ${ROW_FORMAT}. To train on text, save it as a .txt file.`,
    );
  }
  const ids = parseTokens(row.input_ids, "input_ids", place, vocab);
  // Table libraries write null for a column that a row lacks.
  const labels =
    row.labels === undefined || row.labels === null ? ids : parseTokens(row.labels, "labels", place, vocab);
  if (labels.length !== ids.length) {
    throw new InputError(
      `${place}: "labels" has length ${labels.length}, but "input_ids" has length ${ids.length}. Give one label ` +
        `for each token, unshifted, with ${IGNORED_LABEL} where there is no target.`,
    );
  }
  return { ids, labels, masked: Array.isArray(row.attention_mask) && row.attention_mask.some((shown) => !shown) };
}

function parseObject(line: string, place: string): Record<string, unknown> {
  if (line === "[" || line === "{") {
    throw new InputError(`${place}: this is JSON spread over many lines, not JSONL. ${ROW_FORMAT}.`);
  }
  let row: unknown;
  try {
    row = JSON.parse(line);
  } catch (error) {
    throw new InputError(`${place}: not valid JSON: ${findJsonFault(line)?.cause ?? messageOf(error)}. ${ROW_FORMAT}.`);
  }
  if (typeof row === "object" && row !== null && !Array.isArray(row)) return { ...row };
  throw new InputError(`${place}: found ${preview(row)}. ${ROW_FORMAT}.`);
}

function parseTokens(list: unknown, field: "input_ids" | "labels", place: string, vocab: number): Int32Array {
  if (!Array.isArray(list)) {
    throw new InputError(`${place}: "${field}" is ${preview(list)}. It must be a list of tokens, such as [5, 8, 2].`);
  }
  const mayIgnore = field === "labels";
  for (let index = 0; index < list.length; index++) {
    const token: unknown = list[index];
    if (mayIgnore && token === IGNORED_LABEL) continue;
    if (typeof token !== "number" || !Number.isInteger(token) || token < 0) {
      throw new InputError(
        `${place}: ${field}[${index}] is ${preview(token)}. It must be a whole number, 0 or more` +
          `${mayIgnore ? `, or ${IGNORED_LABEL} for no target` : ""}.`,
      );
    }
    if (token >= vocab) {
      throw new InputError(
        `${place}: ${field}[${index}] is ${token}, but the model's vocabulary has only ${vocab} tokens. Raise ` +
          "model.vocab above the largest token, or tokenize with the model's own tokenizer.",
      );
    }
  }
  return new Int32Array(list);
}

/** Enough of a value to recognise it. Nested values are left out, since they may be of any depth. */
function preview(value: unknown): string {
  const json = JSON.stringify(value, (key, item) => (key !== "" && typeof item === "object" && item ? "…" : item));
  return json.length > 60 ? `${json.slice(0, 60)}…` : json;
}

import { InputError } from "../../errors.ts";
import { preview } from "../../io/rows.ts";
import { IGNORED_LABEL } from "../dataset.ts";

const MAX_TOKEN = 2 ** 31 - 1;

export interface TokenRow {
  ids: Int32Array;
  labels: Int32Array;
  /** Whether an "attention_mask" hides some of its tokens. */
  isMasked: boolean;
}

/** A row that is already tokenized. */
export function tokenRow(inputIds: unknown, givenLabels: unknown, mask: unknown): TokenRow {
  const ids = parseTokens(inputIds ?? [], "input_ids");
  const labels = givenLabels == null ? ids : parseTokens(givenLabels, "labels");
  if (labels.length !== ids.length) {
    throw new InputError(
      `"labels" has length ${labels.length}, but "input_ids" has length ${ids.length}. Give one label for each ` +
        `token, unshifted, with ${IGNORED_LABEL} where there is no target.`,
    );
  }
  return { ids, labels, isMasked: Array.isArray(mask) && mask.some((shown) => !shown) };
}

function parseTokens(list: unknown, field: "input_ids" | "labels"): Int32Array {
  if (!Array.isArray(list)) {
    throw new InputError(`"${field}" is ${preview(list)}. It must be a list of tokens, such as [5, 8, 2].`);
  }
  const mayIgnore = field === "labels";
  const tokens = new Int32Array(list.length);
  for (let index = 0; index < list.length; index++) {
    // Parquet's 64-bit integers arrive as bigints.
    const token: unknown = typeof list[index] === "bigint" ? Number(list[index]) : list[index];
    const isWhole = typeof token === "number" && Number.isInteger(token) && token <= MAX_TOKEN;
    if (!isWhole || (token < 0 && !(mayIgnore && token === IGNORED_LABEL))) {
      throw new InputError(
        `${field}[${index}] is ${preview(token)}. It must be a whole number from 0 to ${MAX_TOKEN}` +
          `${mayIgnore ? `, or ${IGNORED_LABEL} for no target` : ""}.`,
      );
    }
    tokens[index] = token;
  }
  return tokens;
}

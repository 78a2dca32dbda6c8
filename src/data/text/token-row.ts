import { InputError } from "../../errors.ts";
import { preview } from "../../io/rows.ts";
import { IGNORED_LABEL } from "../dataset.ts";

const MAX_TOKEN = 2 ** 31 - 1;

/** What transformers takes beside the ids and labels. Each kind of model reads, or refuses, those that bear on it. */
export const OTHER_INPUTS = ["attention_mask", "token_type_ids", "position_ids", "decoder_input_ids"] as const;

export interface TokenRow {
  ids: Int32Array;
  /** The ids themselves, unless `hasLabels`. */
  labels: Int32Array;
  hasLabels: boolean;
  /** Whether an "attention_mask" hides some of its tokens. */
  isMasked: boolean;
  /** Not yet checked. */
  others: Partial<Record<(typeof OTHER_INPUTS)[number], unknown>>;
}

/** A row that is already tokenized. There is a label for each token, unless the labels are the target of a pair. */
export function tokenRow(field: (name: string) => unknown, isPair: boolean): TokenRow {
  const [givenLabels, mask] = [field("labels"), field("attention_mask")];
  const ids = parseTokens(field("input_ids") ?? [], "input_ids");
  const labels = givenLabels == null ? ids : parseTokens(givenLabels, "labels");
  if (labels.length !== ids.length && !isPair) {
    throw new InputError(
      `"labels" has length ${labels.length}, but "input_ids" has length ${ids.length}. Give one label for each ` +
        `token, unshifted, with ${IGNORED_LABEL} where there is no target.`,
    );
  }
  return {
    ids,
    labels,
    hasLabels: givenLabels != null,
    isMasked: Array.isArray(mask) && mask.some((shown) => !shown),
    others: Object.fromEntries(OTHER_INPUTS.map((name) => [name, field(name) ?? undefined])),
  };
}

/** One of the other inputs, with a number for each token. */
export function alignedInput({ ids, others }: TokenRow, name: keyof TokenRow["others"]): Int32Array | undefined {
  const given = others[name];
  if (given === undefined) return undefined;
  const values = parseTokens(
    Array.isArray(given) ? given.map((one) => (typeof one === "boolean" ? +one : one)) : given,
    name,
  );
  if (values.length === ids.length) return values;
  throw new InputError(
    `"${name}" has length ${values.length}, but "input_ids" has length ${ids.length}. Give one for each token.`,
  );
}

/** How many tokens come before the padding that "attention_mask" hides. */
export function unpaddedLength(row: TokenRow): number {
  const mask = alignedInput(row, "attention_mask");
  const length = mask?.indexOf(0) ?? -1;
  const stray = mask?.findIndex((shown, at) => shown !== Number(length < 0 || at < length)) ?? -1;
  if (stray < 0) return length < 0 ? row.ids.length : length;
  throw new InputError(
    `attention_mask[${stray}] is ${mask?.[stray]}, but the mask must be ones and then zeros. Pad on the right, or not at all.`,
  );
}

export function refuseInputs({ others }: TokenRow, ...names: (keyof TokenRow["others"])[]): void {
  const given = names.find((name) => others[name] !== undefined);
  if (given) throw new InputError(`the row has "${given}", which this model cannot be given. Remove the field.`);
}

function parseTokens(list: unknown, field: string): Int32Array {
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

// The values that a Jinja template computes with, and how Python prints and compares them.
import { Environment, type Interpreter } from "@huggingface/jinja";

/** The library's own wrapper, which tells an integer from a float, and none from undefined. */
export type Value = ReturnType<Interpreter["run"]>;

/** The library converts a plain value only as it declares a variable. */
const converter = new Environment();

export function wrap(plain: unknown): Value {
  converter.variables.delete("value");
  return converter.set("value", plain);
}

export function listOf(items: readonly Value[]): Value {
  return Object.assign(wrap([]), { value: items });
}

export function dictOf(entries: Iterable<[string, Value]>): Value {
  return Object.assign(wrap({}), { value: new Map(entries) });
}

export function entriesOf({ value }: Value): [string, Value][] {
  return value instanceof Map ? [...value] : [];
}

/** What a loop visits: a list's items, a dict's keys, or a text's code points, which are Python's characters. */
export function itemsOf({ type, value }: Value): Value[] {
  if (Array.isArray(value)) return value;
  if (value instanceof Map) return [...value.keys()].map(wrap);
  if (typeof value === "string") return [...value].map(wrap);
  if (type === "UndefinedValue") return [];
  throw new TypeError(`${type} is not iterable`);
}

/** Python's `str()`, which is what `{{ value }}` prints. */
export function str(item: Value): string {
  return typeof item.value === "string" ? item.value : item.type === "UndefinedValue" ? "" : repr(item);
}

function repr(item: Value): string {
  const { type, value } = item;
  if (type === "NullValue") return "None";
  if (typeof value === "boolean") return value ? "True" : "False";
  if (typeof value === "string") return quoted(value);
  if (value instanceof Map) return `{${[...value].map(([key, held]) => `${quoted(key)}: ${repr(held)}`).join(", ")}}`;
  if (!Array.isArray(value)) return item.toString();
  const items = value.map(repr).join(", ");
  return type === "TupleValue" ? `(${items}${value.length === 1 ? "," : ""})` : `[${items}]`;
}

const ESCAPES: Record<string, string> = { "\n": "\\n", "\r": "\\r", "\t": "\\t", "\\": "\\\\", " ": " " };

function quoted(text: string): string {
  const quote = text.includes("'") && !text.includes('"') ? '"' : "'";
  const escaped = text.replace(/[\\\p{C}\p{Z}]/gu, (character) => {
    const code = character.codePointAt(0) ?? 0;
    const [letter, digits] = code < 0x100 ? ["x", 2] : code < 0x10000 ? ["u", 4] : ["U", 8];
    return ESCAPES[character] ?? `\\${letter}${code.toString(16).padStart(digits, "0")}`;
  });
  return quote + escaped.replaceAll(quote, `\\${quote}`) + quote;
}

/** Python's `==`: lists and dicts are equal by their contents, and no text equals a number. */
export function equals(left: Value, right: Value): boolean {
  const [a, b] = [left.value, right.value];
  if (a == null) return left.type === right.type;
  if (Array.isArray(a) && Array.isArray(b)) return a.length === b.length && a.every((item, at) => equals(item, b[at]));
  if (a instanceof Map && b instanceof Map) {
    return a.size === b.size && [...a].every(([key, item]) => equals(item, b.get(key) ?? wrap(undefined)));
  }
  const asNumber = (value: unknown): unknown => (typeof value === "boolean" ? Number(value) : value);
  return asNumber(a) === asNumber(b);
}

/** Python's `in`. */
export function contains(container: Value, item: Value): boolean {
  if (typeof container.value !== "string") return itemsOf(container).some((held) => equals(held, item));
  if (typeof item.value !== "string") throw new TypeError(`only text can be found in text, not ${item.type}`);
  return container.value.includes(item.value);
}

// The methods, filters and tests that the Jinja library lacks, or gives JavaScript's meaning where Python's differs.
import { contains, entriesOf, equals, itemsOf, listOf, str, type Value, wrap } from "./values.ts";

/** An argument is found by its position or else by its name. */
export interface Arguments {
  positional: Value[];
  named: Map<string, Value>;
}

type Builtin = (subject: Value, given: Arguments) => Value;

/** Python's white space has four separators and U+0085, which JavaScript's lacks, and no byte-order mark. */
const SPACES = [
  ..." \t\n\v\f\r\x1c\x1d\x1e\x1f\x85\xa0\u1680\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200a",
  ..."\u2028\u2029\u202f\u205f\u3000",
];

function stripper(sides: { start?: boolean; end?: boolean }): Builtin {
  return (subject, { positional: [chosen] }) => {
    const unwanted = chosen?.value == null ? SPACES : [...str(chosen)];
    let text = str(subject);
    const leading = (): string | undefined => unwanted.find((character) => text.startsWith(character));
    const trailing = (): string | undefined => unwanted.find((character) => text.endsWith(character));
    if (sides.start) for (let found = leading(); found; found = leading()) text = text.slice(found.length);
    if (sides.end) for (let found = trailing(); found; found = trailing()) text = text.slice(0, -found.length);
    return wrap(text);
  };
}

function onText(work: (text: string, ...texts: string[]) => unknown): Builtin {
  return (subject, { positional }) => wrap(work(str(subject), ...positional.map(str)));
}

function capitalized(text: string): string {
  return text.toLowerCase().replace(/^./u, (first) => first.toUpperCase());
}

function rsplit(text: string, separator: string, most = "-1"): string[] {
  const parts = text.split(separator);
  const joined = Number(most) < 0 ? 1 : Math.max(1, parts.length - Number(most));
  return [parts.slice(0, joined).join(separator), ...parts.slice(joined)];
}

export const STRING_METHODS = new Map<string, Builtin>(
  Object.entries({
    strip: stripper({ start: true, end: true }),
    lstrip: stripper({ start: true }),
    rstrip: stripper({ end: true }),
    removeprefix: onText((text, prefix) => (text.startsWith(prefix) ? text.slice(prefix.length) : text)),
    removesuffix: onText((text, suffix) => (text.endsWith(suffix) ? text.slice(0, text.length - suffix.length) : text)),
    capitalize: onText(capitalized),
    title: onText((text) => text.replace(/\p{Cased}+/gu, capitalized)),
    rsplit: onText(rsplit),
    splitlines: onText((text) => (text === "" ? [] : text.replace(/(\r\n|[\n\r])$/, "").split(/\r\n|[\n\r]/))),
    count: onText((text, part) => text.split(part).length - 1),
    find: onText((text, part) => (text.includes(part) ? [...text.slice(0, text.indexOf(part))].length : -1)),
    join: (separator: Value, { positional: [items] }: Arguments) => wrap(itemsOf(items).map(str).join(str(separator))),
  }),
);

/** What `is` and the selecting filters test with. The library has those that take no argument. */
export const TESTS = new Map<string, (subject: Value, other: Value) => boolean>(
  Object.entries({
    iterable: ({ type }: Value) => /^(Array|Tuple|Object|String|Undefined)Value$/.test(type),
    float: ({ type }: Value) => type === "FloatValue",
    number: ({ value }: Value) => typeof value === "number" || typeof value === "boolean",
    sameas: (a: Value, b: Value) => a.type === b.type && a.value === b.value,
    eq: equals,
    equalto: equals,
    "==": equals,
    ne: (a: Value, b: Value) => !equals(a, b),
    "!=": (a: Value, b: Value) => !equals(a, b),
    in: (item: Value, container: Value) => contains(container, item),
    divisibleby: (a: Value, b: Value) => Number(a.value) % Number(b.value) === 0,
  }),
);

/** `path` is such as "function.name". */
export function attributeOf(item: Value, path: Value | undefined): Value {
  const step = (held: Value, key: string): Value => new Map(entriesOf(held)).get(key) ?? wrap(undefined);
  return path ? str(path).split(".").reduce(step, item) : item;
}

function unique(subject: Value, { named }: Arguments): Value {
  const keys = itemsOf(subject).map((item) => {
    const key = attributeOf(item, named.get("attribute"));
    return typeof key.value === "string" && !named.get("case_sensitive")?.value ? wrap(key.value.toLowerCase()) : key;
  });
  return listOf(itemsOf(subject).filter((_, at) => keys.findIndex((key) => equals(key, keys[at])) === at));
}

function length(subject: Value): Value {
  return wrap(typeof subject.value === "string" ? [...subject.value].length : itemsOf(subject).length);
}

export const FILTERS = new Map<string, Builtin>(
  Object.entries({
    length,
    count: length,
    unique,
    string: onText((text) => text),
    trim: stripper({ start: true, end: true }),
    upper: onText((text) => text.toUpperCase()),
    lower: onText((text) => text.toLowerCase()),
    capitalize: onText(capitalized),
    title: onText((text) => text.replace(/[^-\s({[<]+/gu, capitalized)),
    list: (subject: Value) => listOf(itemsOf(subject)),
    first: (subject: Value) => itemsOf(subject).at(0) ?? wrap(undefined),
    last: (subject: Value) => itemsOf(subject).at(-1) ?? wrap(undefined),
    join: (subject: Value, { positional, named }: Arguments) => {
      const separator = positional[0] ?? named.get("d") ?? wrap("");
      const items = itemsOf(subject).map((item) => attributeOf(item, named.get("attribute")));
      return wrap(items.map(str).join(str(separator)));
    },
  }),
);

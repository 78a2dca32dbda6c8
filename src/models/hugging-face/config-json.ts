/** Reading and writing the values of a config.json. */
import { InputError } from "../../errors.ts";

export type Json = Record<string, unknown>;

/** Our field, and its key in config.json. */
export type KeyTable = Record<string, string>;

/** Remembers which keys were looked at, so that the others can be reported. */
export class Settings {
  private readonly seen = new Set<string>();

  constructor(private readonly json: Json) {}

  get(key: string): unknown {
    this.seen.add(key);
    return this.json[key];
  }

  required(key: string): unknown {
    const value = this.get(key);
    if (value == null) throw new InputError(`"${key}" is missing.`);
    return value;
  }

  /** The fields whose keys are set. */
  fields(table: KeyTable): Json {
    return withoutNulls(Object.fromEntries(Object.entries(table).map(([field, key]) => [field, this.get(key)])));
  }

  /** A key that holds more keys. One that is not there holds none. */
  section(key: string): Json {
    const section = this.get(key) ?? {};
    if (typeof section === "object" && !Array.isArray(section)) return section as Json;
    throw new InputError(`"${key}" is ${JSON.stringify(section)}, but must be a set of settings.`);
  }

  /** For settings of which we implement one value only. A config may also leave them out. */
  expect(values: Json): void {
    for (const [key, value] of Object.entries(values)) {
      if ((this.get(key) ?? value) !== value) throw notImplemented(key, this.get(key), JSON.stringify(value));
    }
  }

  /** A null sets nothing, so it is not among them. */
  unread(): string[] {
    return Object.keys(this.json).filter((key) => !this.seen.has(key) && this.json[key] !== null);
  }
}

export function withoutNulls(json: Json): Json {
  return Object.fromEntries(Object.entries(json).filter(([, value]) => value != null));
}

/** The reverse of `Settings.fields`. */
export function keysFor(table: KeyTable, fields: Json): Json {
  return Object.fromEntries(Object.entries(table).map(([field, key]) => [key, fields[field]]));
}

export function notImplemented(key: string, value: unknown, implemented: string): InputError {
  return new InputError(`"${key}" is ${JSON.stringify(value)}, but only ${implemented} is implemented.`);
}

/** Transformers checks types, and to Python a JSON 0 is not a float. */
export function asFloat(value: number): unknown {
  return Number.isInteger(value)
    ? (JSON as unknown as { rawJSON(text: string): unknown }).rawJSON(value.toFixed(1))
    : value;
}

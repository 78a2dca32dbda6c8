/** The kinds of value that recipe fields hold. Each also accepts its value as text, as a command line gives it. */
import { z } from "zod";
import { didYouMean, InputError } from "./errors.ts";

function fromText(value: unknown): unknown {
  const isNumeral = typeof value === "string" && /^[-+]?(\d[\d_]*\.?\d*|\.\d+)(e[-+]?\d+)?$/i.test(value.trim());
  return isNumeral ? Number(value.replaceAll("_", "")) : value;
}

export function whole(min: number, max = 2 ** 31 - 1): z.ZodType<number> {
  const error = `a whole number from ${min} to ${max}`;
  return z.preprocess(fromText, z.int({ error }).min(min, { error }).max(max, { error }));
}

/** `wanted` says in words what `isValid` tests. */
export function real(wanted: string, isValid: (value: number) => boolean): z.ZodType<number> {
  return z.preprocess(fromText, z.number({ error: wanted }).refine(isValid, { error: wanted }));
}

/** Kernels work in f32, so a setting must survive that. */
export const positive = real("a number above 0", (value) => value >= 1e-37 && value <= 1e38);
export const nonNegative = real("a number, 0 or more", (value) => value >= 0 && value <= 1e38);
export const belowOne = real("a number from 0 to just under 1", (value) => value >= 0 && value < 1);

export const flag = z.preprocess(
  (value) => (typeof value === "string" && /^(true|false)$/i.test(value) ? /^t/i.test(value) : value),
  z.boolean({ error: "true or false" }),
);

/** A flag that is part of what an architecture is, so that only one value of it is honoured. */
export function always(value: boolean): z.ZodType<boolean> {
  return flag.refine((given) => given === value, { error: `${value} for this model.type` }).default(value);
}

export function oneOf<const Names extends readonly [string, ...string[]]>(...names: Names): z.ZodType<Names[number]> {
  return z.enum(names, { error: names.length === 1 ? names[0] : `one of ${names.join(", ")}` });
}

export function text(wanted: string): z.ZodType<string> {
  return z.string({ error: wanted }).min(1, { error: wanted });
}

/** Checks the options of a function or command, and fills in their defaults. */
export function parseOptions<Shape extends z.ZodRawShape>(shape: Shape, options: object): z.infer<z.ZodObject<Shape>> {
  const unknown = Object.keys(options).find((name) => !(name in shape));
  if (unknown) throw new InputError(`There is no option ${unknown}. ${didYouMean(unknown, Object.keys(shape))}`);
  const result = z.object(shape).safeParse(options);
  if (result.success) return result.data;
  const [{ path, message }] = result.error.issues;
  const given = (options as Record<string, unknown>)[String(path[0])];
  throw new InputError(`The option ${String(path[0])} is ${JSON.stringify(given)}, but must be ${message}.`);
}

/** A field such as "a,b", which YAML may also give as a list. */
export function commaList(wanted: string): z.ZodType<string> {
  return z.preprocess(
    (value) => (Array.isArray(value) || typeof value === "number" ? String(value) : value),
    text(wanted),
  );
}

/** A field that holds some of these names with commas between them, or "none". */
export function someOf(names: readonly string[]): z.ZodType<string> {
  const error = `none, or some of ${names.join(",")}`;
  const tidy = (list: string): string => list.replaceAll(" ", "").replace(/^$/, "none");
  return z
    .preprocess(
      (value) => (Array.isArray(value) || typeof value === "string" ? tidy(String(value)) : value),
      text(error),
    )
    .refine((list) => list === "none" || list.split(",").every((name) => names.includes(name)), { error });
}

/**
 * A model's fields describe its weights, so `model.from` dictates them, unless a field has one of these roles. Each run
 * sets a "choice" field for itself. A "reach" field, such as the context length, says how much the model has been
 * taught: it is inherited, and a run may then change it. A "means" field, such as the attention kernel, changes no
 * result, so even a resumed run may change it.
 */
export type FieldRole = "choice" | "reach" | "means";

export const fieldRoles = new WeakMap<object, FieldRole>();

export function withRole<Field extends z.ZodType>(role: FieldRole, field: Field): Field {
  fieldRoles.set(field, role);
  return field;
}

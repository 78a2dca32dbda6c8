/** A plugin may be JavaScript, and Deno does not check types as it runs, so each definition is checked here. */
import { didYouMean, InputError } from "../errors.ts";

/** What a member must be, in words and as a test. */
export type Rule = readonly [wanted: string, isValid: (value: unknown) => boolean];

export const A_FUNCTION: Rule = ["a function", (value) => typeof value === "function"];
export const A_TEXT: Rule = ["a text", (value) => typeof value === "string"];

/** Names go into paths, ids and the keys of pins. */
const A_NAME: Rule = [
  "a name of letters, digits, dashes and underscores",
  (value) => typeof value === "string" && /^\w[\w-]*$/.test(value),
];

export function optional([wanted, isValid]: Rule): Rule {
  return [wanted, (value) => value === undefined || isValid(value)];
}

/** `kind` is a noun, such as "op". Besides `rules`, a definition has a name that is not `taken`. */
export function checkDefinition(
  kind: string,
  definition: unknown,
  taken: Iterable<string>,
  rules: Record<string, Rule>,
): void {
  const members: Record<string, unknown> = { ...(definition as object) };
  const allRules = { name: A_NAME, ...rules };
  const subject = typeof members.name === "string" ? `The ${kind} "${members.name}"` : `The ${kind}`;
  const stray = Object.keys(members).find((member) => !Object.hasOwn(allRules, member));
  if (stray) throw new InputError(`${subject} has no use for "${stray}". ${didYouMean(stray, Object.keys(allRules))}`);
  for (const [member, [wanted, isValid]] of Object.entries(allRules)) {
    if (!isValid(members[member])) throw new InputError(`${subject} needs "${member}" to be ${wanted}.`);
  }
  if ([...taken].includes(String(members.name)))
    throw new InputError(`${subject} exists already. Choose another name.`);
}

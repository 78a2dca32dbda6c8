/** The environment variables that choose how Shardlab uses the GPU. Each worker reads them for itself. */
import { InputError } from "../errors.ts";

/** The variable's value, which must be one of `choices`. A browser has no variables, and Deno may withhold them. */
export function environmentChoice<Choice extends string>(
  variable: string,
  choices: readonly Choice[],
): Choice | undefined {
  // Asking first keeps a program that runs without --allow-env from being stopped by a prompt.
  const isReadable = globalThis.Deno?.permissions.querySync({ name: "env", variable }).state === "granted";
  const value = isReadable ? Deno.env.get(variable) : undefined;
  if (!value) return undefined;
  const choice = choices.find((candidate) => candidate === value);
  if (!choice) throw new InputError(`${variable} is "${value}", but must be one of ${choices.join(", ")}.`);
  return choice;
}

/** The environment variables that choose how Shardlab uses the GPU. Each worker reads them for itself. */
import { InputError } from "../errors.ts";
import { IS_NODE } from "../util/runtime.ts";

/** A browser has no variables, and Deno may withhold them. Asking first spares the program a prompt. */
function isAllowed(variable: string): boolean {
  return IS_NODE || globalThis.Deno?.permissions.querySync({ name: "env", variable }).state === "granted";
}

/** The variable's value, which must be one of `choices`. */
export function environmentChoice<Choice extends string>(
  variable: string,
  choices: readonly Choice[],
): Choice | undefined {
  const value = isAllowed(variable) ? process.env[variable] : undefined;
  if (!value) return undefined;
  const choice = choices.find((candidate) => candidate === value);
  if (!choice) throw new InputError(`${variable} is "${value}", but must be one of ${choices.join(", ")}.`);
  return choice;
}

/**
 * Mesa looks for a display when it lists adapters. Without this variable, as in most containers, it then prints an
 * error that means nothing. Variables belong to the process, so workers are quiet too.
 */
export function quietenDriver(): void {
  const variable = "XDG_RUNTIME_DIR";
  if (isAllowed(variable) && process.platform === "linux") process.env[variable] ||= "/tmp";
}

/** A plugin is a module that calls shardlab/extend. What it defines is per thread, so each rank imports it too. */
import { InputError, messageOf } from "../errors.ts";

const loaded = new Set<string>();

/** Imports a plugin, here and in the ranks of every later run. `url` is absolute, and `name` is for messages. */
export async function loadPlugin(url: URL | string, name = String(url)): Promise<void> {
  if (!URL.canParse(url)) {
    throw new InputError(`A plugin needs a whole URL, such as new URL(${JSON.stringify(url)}, import.meta.url).`);
  }
  const { href } = new URL(url);
  try {
    await import(/* @vite-ignore */ href);
  } catch (error) {
    const failure = new InputError(`The plugin ${name} did not load${lineIn(href, error)}. ${reasonOf(error)}`);
    throw Object.assign(failure, { cause: error });
  }
  loaded.add(href);
}

export function loadedPlugins(): string[] {
  return [...loaded];
}

function lineIn(url: string, error: unknown): string {
  const line = error instanceof Error && error.stack?.split(`${url}:`)[1]?.match(/^\d+/);
  return line ? `, at line ${line[0]}` : "";
}

/** Deno colours a syntax error's excerpt, even in a pipe. */
function reasonOf(error: unknown): string {
  return messageOf(error).replace(/\p{Cc}\[[\d;]*m/gu, "");
}

/** The page's address holds the settings, so that a link can share them. */
import type { Settings } from "./worker.ts";

export const SUITES = ["kernels", "models", "parallel"] as const;

export function readSettings(): Settings {
  const query = new URLSearchParams(location.search);
  const suite = SUITES.find((name) => name === query.get("suite"));
  return { suites: suite && [suite], quick: query.has("quick"), filter: query.get("filter")?.trim() || undefined };
}

/** The form's fields are named as the query's parameters. */
export function writeSettings(form: HTMLFormElement): void {
  const fields = [...new FormData(form)].map(([name, value]) => [name, String(value)]);
  const url = new URL(location.href);
  url.search = String(new URLSearchParams(fields.filter(([, value]) => value !== "")));
  history.replaceState(null, "", url);
}

/**
 * What the settings call a base model. A name says what the model holds, so it means the same after a deletion:
 *   hf://ORG/NAME@COMMIT   a model from the hub
 *   models/DIGEST/NAME     any other, by a hash of its files
 * The lab's first version wrote hf://ORG/NAME and models/TIME-ID/NAME, which say less. They still find their models.
 */

export interface Named {
  /** Where the library finds it. */
  path: string;
  /** What settings call it. */
  key: string;
  /** The name on the hub that it was looked up by, which may be that of a branch. */
  asked?: string;
}

const LOCAL = /^models\/([^/]+)\/(.*)$/s;
const NAMED_BY_TIME = /^models\/\d+-/;
const HUB_SITE = /^(hf:\/\/|(https?:\/\/)?(www\.)?(huggingface|hf)\.co\/)/i;
const MAX_NAME_LENGTH = 100;

/** People paste just a name, or the address of a model's page or of one of its files, on the hub or on their mirror. */
export function hubNameOf(typed: string, endpoint = ""): string {
  const text = typed.trim();
  const rest =
    endpoint && text.startsWith(`${endpoint}/`) ? text.slice(endpoint.length + 1) : text.replace(HUB_SITE, "");
  const address = rest.replace(/[?#].*/s, "").replace(/\/+$/, "");
  const page = /^([^/]+(?:\/[^/]+)?)\/(tree|blob|resolve|commit)\/(refs\/pr\/\d+|[^/]+)(.*)$/.exec(address);
  if (!page) return `hf://${address.replace(/@main$/, "")}`;
  const [, repository, kind, revision, inside] = page;
  const folder = kind === "tree" ? inside : inside.replace(/\/[^/]*$/, "");
  return `hf://${repository}${revision === "main" && !folder ? "" : `@${revision}`}${folder}`;
}

/** A folder's own name, in any script. It must be one name of a path, and not that of the files beside it. */
export function folderNameOf(name: string): string {
  const plain = name.replace(/^[.\s]|[/\\\p{Cc}]|^(cache|model\.json)$/gu, "_");
  return plain.slice(0, MAX_NAME_LENGTH).toWellFormed() || "model";
}

/** A model's name with no word of where this browser keeps it, which is how a command or an adapter's config gives it. */
export function outsideName(key: string): string {
  return LOCAL.exec(key)?.[2] ?? key;
}

/** The same for the page, where a commit is cut short as git cuts it. */
export function shownName(key: string): string {
  return outsideName(key).replace(/(?<=^hf:.*@[0-9a-f]{7})[0-9a-f]{33}/, "");
}

/** Two keys with the same identity hold the same files, whatever their folders were called. */
export function identityOf(key: string): string {
  return LOCAL.exec(key)?.[1] ?? key;
}

/** The model that a setting means, of those given. */
export function findBase<Base extends Named>(bases: readonly Base[], setting: string): Base | undefined {
  return (
    bases.find(({ key }) => identityOf(key) === identityOf(setting)) ??
    bases.find(({ asked }) => asked === setting) ??
    // Such a setting says nothing of the contents. A run's checkpoint does, and it refuses any other weights.
    bases.find(({ key }) => NAMED_BY_TIME.test(setting) && asFirstWritten(outsideName(key)) === outsideName(setting))
  );
}

/** The first version kept only ASCII in a folder's name. */
function asFirstWritten(name: string): string {
  return name.replace(/^\W|[^\w.-]/g, "_");
}

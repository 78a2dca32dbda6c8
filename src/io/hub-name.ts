import { InputError } from "../errors.ts";
import { namesIn } from "./store.ts";

const SCHEME = /^hf:\/\//i;
const WORD = String.raw`\w[\w.-]*`;
/** A revision ends at the next slash, except for the hub's own refs/pr/N and refs/convert/NAME. */
const NAME = new RegExp(`^(datasets/)?(${WORD}/${WORD})(?:@(refs/(?:pr|convert)/[^/]+|[^/]+))?(?:/(.*))?$`, "s");

export interface Repository {
  kind: "models" | "datasets";
  /** ORG/NAME. */
  id: string;
  /** A branch, a tag or a commit. */
  revision: string;
}

export function isHubPath(path: string): boolean {
  return SCHEME.test(path);
}

/** Splits hf://[datasets/]ORG/NAME[@REVISION][/file]. `file` is "" for the repository itself. */
export function parseHubPath(path: string): { repository: Repository; file: string } {
  const [, datasets, id, spelled = "main", file = ""] = NAME.exec(path.replace(SCHEME, "")) ?? [];
  const revision = spelled.replace(/%2F/gi, "/");
  if (!id || /^\.+$/.test(revision)) {
    throw new InputError(
      `${path} is not a hub name. Write hf://ORG/NAME or hf://ORG/NAME@REVISION, as in hf://openai-community/gpt2.`,
    );
  }
  return { repository: { kind: datasets ? "datasets" : "models", id, revision }, file: namesIn(file).join("/") };
}

/** The repository's place in the hub's addresses. */
export function addressOf({ kind, id }: Repository): string {
  return kind === "datasets" ? `datasets/${id}` : id;
}

export function nameOf(repository: Repository): string {
  return `hf://${addressOf(repository)}${repository.revision === "main" ? "" : `@${repository.revision}`}`;
}

/** Why something cannot be done, in words for a visitor. */
export interface Problem {
  title: string;
  /** The underlying error's own message. */
  cause?: string;
  advice?: string;
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

/** An error loses its class on the way out of a worker, but keeps its name. */
export function isBadInput(error: unknown): boolean {
  return error instanceof Error && error.name === "InputError";
}

/** The library's messages name the command's variables, and the place where we keep a model. */
export function inLabWords(message: string): string {
  return message
    .replace(/ \((HF_\w+|or run `hf auth login`)\)/g, "")
    .replaceAll("HF_TOKEN", "the token under Hub access")
    .replaceAll("HF_ENDPOINT", "the endpoint under Hub access")
    .replace(/models\/\d+-\w*\//g, "");
}

export function problemOf(error: unknown): Problem {
  const cause = inLabWords(messageOf(error));
  if (error instanceof Error && error.name === "QuotaExceededError") {
    return {
      title: "This browser has no room to save the run",
      advice: "Delete some earlier runs, or free some disk space, and try again.",
    };
  }
  if (isBadInput(error)) return { title: "That cannot work", cause };
  return {
    title: "The run failed",
    cause,
    advice: "Try again. If it fails again, close other tabs that use the GPU and reload.",
  };
}

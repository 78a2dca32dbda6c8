import { closest } from "fastest-levenshtein";

/** A fault in what the user gave us. Its message names the cause and the fix, so it needs no stack trace. */
export class InputError extends Error {
  override readonly name = "InputError";
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

/** The sentence that follows an unknown name. */
export function didYouMean(typed: string, known: readonly string[]): string {
  return `Did you mean "${closest(typed, known)}"?`;
}

/** Runs `work`, and says which file any bad input that it finds was in. */
export function withContext<T>(file: string, work: () => T): T {
  try {
    return work();
  } catch (error) {
    throw error instanceof InputError ? new InputError(`${file}: ${error.message}`) : error;
  }
}

/**
 * A user's model runs deep inside a trace, and perhaps in a worker, so the stack of a shape error never reaches them.
 * This puts the one line that matters, their own, into the error's message.
 */
import { InputError } from "../errors.ts";

/** The folder of Shardlab's own modules. In a bundle that holds the user's code too, and no line is then told. */
const OWN_FOLDER = import.meta.url.replace(/(extend\/)?[^/]*$/, "");
/** Ops are made of other ops, so the user's call may lie beyond the ten frames that V8 keeps by default. */
const FRAMES = 40;

const located = new WeakSet<Error>();

/** Wraps a function of the user's, and any function that it returns, as a block returns its forward pass. */
export function withUserLine<Args extends unknown[], Result>(
  run: (...args: Args) => Result,
): (...args: Args) => Result {
  return (...args) => {
    const { stackTraceLimit } = Error;
    Error.stackTraceLimit = FRAMES;
    try {
      const result = run(...args);
      return typeof result === "function" ? (withUserLine(result as () => unknown) as Result) : result;
    } catch (error) {
      if (error instanceof InputError && !located.has(error)) {
        error.message += userLineOf(error);
        located.add(error);
      }
      throw error;
    } finally {
      Error.stackTraceLimit = stackTraceLimit;
    }
  };
}

function userLineOf({ stack = "" }: Error): string {
  const frames = [...stack.matchAll(/[(@ ]((?:[a-z]+:|\/)[^()\n]*?)(?:\?[^:\n]*)?:(\d+):\d+\)?$/gm)];
  // The frames after this file's are those of whatever called the user's code.
  const wrapper = frames.findIndex(([, file]) => file === import.meta.url);
  const isUsers = (file: string): boolean => !file.startsWith(OWN_FOLDER) && !file.includes("/node_modules/");
  const [, file, line] = frames.slice(0, Math.max(wrapper, 0)).find(([, name]) => isUsers(name)) ?? [];
  return file ? `\n  at ${decodeURI(file.replace(/^file:\/\//, ""))}, line ${line}` : "";
}

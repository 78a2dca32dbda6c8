/**
 * A user's model runs deep inside a trace, and perhaps in a worker, so the stack of a shape error never reaches them.
 * This puts the one line that matters, their own, into the error's message.
 */

const OWN_FILE = pathOf(import.meta.url);
/** The folder of Shardlab's own modules. In a bundle that holds the user's code too, and no line is then told. */
const OWN_FOLDER = OWN_FILE.replace(/(extend\/)?[^/]*$/, "");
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
      if (error instanceof Error && !located.has(error)) {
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
  const matches = stack.matchAll(/[(@ ]((?:[a-z]+:|\/)[^()\n]*?)(?:\?[^:\n]*)?:(\d+):\d+\)?$/gm);
  const frames = [...matches].map(([, url, line]) => ({ file: pathOf(url), line }));
  // The frames after this file's are those of whatever called the user's code.
  const inUsersCode = frames.slice(
    0,
    Math.max(
      0,
      frames.findIndex(({ file }) => file === OWN_FILE),
    ),
  );
  const frame = inUsersCode.find(({ file }) => !file.startsWith(OWN_FOLDER) && !file.includes("/node_modules/"));
  return frame ? `\n  at ${frame.file}, line ${frame.line}` : "";
}

/** Runtimes differ in whether a stack names a file by its URL or by its path. */
function pathOf(url: string): string {
  return url.startsWith("file://") ? decodeURI(url.slice("file://".length)) : url.replace(/\?.*/, "");
}

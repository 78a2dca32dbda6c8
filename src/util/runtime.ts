/**
 * Tells Node from Deno and browsers, and refuses a Node that is too old. Every entry point imports this file, so that
 * refusal comes before any code can stumble on a missing built-in. Elsewhere, Node's modules are reached through
 * `process.getBuiltinModule`, which Deno has too, since a bundler would try to follow an import of one.
 */

const versions: Partial<NodeJS.ProcessVersions> = globalThis.process?.versions ?? {};

/** Deno and Electron also name a version of Node, but they have WebGPU and Web Workers of their own. */
export const IS_NODE = versions.node !== undefined && !versions.deno && !versions.electron;

/** The first with `Promise.withResolvers`, `Map.groupBy` and `process.getBuiltinModule`. */
const OLDEST_NODE = "22.3";

if (IS_NODE && OLDEST_NODE.localeCompare(String(versions.node), "en", { numeric: true }) > 0) {
  throw new Error(
    `Shardlab's library needs Node ${OLDEST_NODE} or later, and this is Node ${versions.node}. Install a newer Node ` +
      "and run `npm install webgpu`, or run your script in Deno, with `npx deno run -A FILE`.",
  );
}

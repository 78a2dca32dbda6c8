// The tests of the installed package run the library in Node, which takes a newer one than the rest of the project does.
// If the PATH has none, conda-forge's build goes into node_modules, so that it replaces nothing of the user's.
import { spawnSync } from "node:child_process";
import { join } from "node:path";
import process from "node:process";
import { fileURLToPath } from "node:url";
import { findProgram, isFile, run } from "./programs.js";

/** The first that imports TypeScript, in which the example plugins are written. */
const OLDEST = "22.18";
const folder = fileURLToPath(new URL("../../node_modules/.cache/node", import.meta.url));
const installed = join(folder, process.platform === "win32" ? "node.exe" : "bin/node");

export const NODE_ADVICE = `Some tests need Node ${OLDEST} or later. Put one on the PATH, or install micromamba and run "npm run setup node".`;

/** The path of a Node that is new enough, if there is one. */
export function findNode() {
  return [findProgram("node"), installed].find((path) => path && isFile(path) && isAtLeast(path, OLDEST));
}

/**
 * @param {string} node the program's path
 * @param {string} version
 */
export function isAtLeast(node, version) {
  const { stdout } = spawnSync(node, ["--version"], { encoding: "utf8" });
  return (stdout ?? "").trim().localeCompare(`v${version}`, "en", { numeric: true }) >= 0;
}

/** @returns {boolean} whether such a Node is installed */
export function ensureNode() {
  if (findNode()) return true;
  if (findProgram("micromamba")) {
    console.error(`Installing Node 22 from conda-forge into ${folder}`);
    const from = ["--override-channels", "--channel", "conda-forge"];
    if (run(["micromamba", "create", "--yes", "--quiet", "--prefix", folder, ...from, `nodejs>=${OLDEST},<23`]))
      return true;
  }
  console.error(NODE_ADVICE);
  return false;
}

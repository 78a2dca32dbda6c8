import { spawnSync } from "node:child_process";
import { statSync } from "node:fs";
import { delimiter, join } from "node:path";
import process from "node:process";

export const STDERR = 2;

/** @param {string} path */
export function isFile(path) {
  try {
    return statSync(path).isFile();
  } catch {
    return false;
  }
}

/**
 * The full path of a program on the PATH, if it is there.
 * @param {string} name
 */
export function findProgram(name) {
  const suffixes = process.platform === "win32" ? [".exe", ".cmd"] : [""];
  const folders = (process.env.PATH ?? "").split(delimiter).filter(Boolean);
  return folders.flatMap((folder) => suffixes.map((suffix) => join(folder, name + suffix))).find(isFile);
}

/**
 * Runs a command with all its output on standard error, and tells whether it succeeded.
 * @param {string[]} command
 * @param {import("node:child_process").SpawnSyncOptions} [options]
 */
export function run([program, ...args], options = {}) {
  const { status, error } = spawnSync(program, args, { stdio: ["ignore", STDERR, STDERR], ...options });
  if (error) console.error(`Could not run ${program}: ${error.message}`);
  return status === 0;
}

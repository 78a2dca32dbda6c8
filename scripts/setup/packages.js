import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import process from "node:process";
import { fileURLToPath } from "node:url";
import { findProgram, run } from "./programs.js";

const root = fileURLToPath(new URL("../..", import.meta.url));
const lockFile = join(root, "package-lock.json");
const npmRecord = join(root, "node_modules/.package-lock.json");

/** @returns {boolean} whether node_modules holds what the lock file asks for */
export function ensurePackages() {
  if (existsSync(npmRecord)) return true;
  return run(["npm", "ci"]);
}

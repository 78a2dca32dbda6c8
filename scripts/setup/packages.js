// package-lock.json is the only lock file. npm installs from it where there is an npm, and Deno where there is not.
import { copyFileSync, existsSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import process from "node:process";
import { fileURLToPath } from "node:url";
import { findProgram, run } from "./programs.js";

const root = fileURLToPath(new URL("../..", import.meta.url));
const lockFile = join(root, "package-lock.json");
// What was last installed, in the lock file's format. npm writes the first itself.
const npmRecord = join(root, "node_modules/.package-lock.json");
const denoRecord = join(root, "node_modules/.deno/package-lock.json");

/** @returns {boolean} whether node_modules holds what the lock file asks for */
export function ensurePackages() {
  const madeByNpm = existsSync(npmRecord);
  // Deno lays node_modules out differently, so it must not install over npm's work.
  const denoMayInstall = Boolean(process.versions.deno) && !madeByNpm;
  if (isCurrent(denoMayInstall ? denoRecord : npmRecord)) return true;
  if (findProgram("npm")) return installWithNpm(madeByNpm);
  if (denoMayInstall) return installWithDeno();
  console.error(`The npm packages are out of date and npm is not on the PATH. Run "npm install" in ${root}`);
  if (madeByNpm) console.error('or delete node_modules there, and "deno task" will install them without npm.');
  return false;
}

/** @param {string} record */
function isCurrent(record) {
  if (!existsSync(record)) return false;
  const { "": project = {}, ...locked } = packagesIn(lockFile);
  const installed = packagesIn(record);
  const direct = Object.keys({ ...project.dependencies, ...project.devDependencies });
  return (
    direct.every((name) => existsSync(join(root, "node_modules", name))) &&
    // Most optional packages are other platforms' binaries.
    Object.entries(locked).every(([path, { version, optional }]) => optional || installed[path]?.version === version)
  );
}

/**
 * @param {string} path
 * @returns {Record<string, { version?: string, optional?: boolean, dependencies?: object, devDependencies?: object }>}
 */
function packagesIn(path) {
  return JSON.parse(readFileSync(path, "utf8")).packages;
}

/** @param {boolean} update whether to keep what is already installed */
function installWithNpm(update) {
  console.error("Installing npm packages");
  // The default corpus is a dev dependency, which NODE_ENV=production would leave out.
  const command = `npm ${update ? "install --no-save" : "ci"} --include=dev --no-audit --no-fund --loglevel=warn`;
  // On Windows npm is a batch file, which only a shell can run.
  return run([command], { cwd: root, shell: true });
}

function installWithDeno() {
  console.error("Installing npm packages with Deno");
  // Deno takes its versions from package-lock.json when it creates a lock file beside it.
  const seededLock = join(root, `deno-${process.pid}.lock`);
  const installed = run([process.execPath, "install", "--quiet", `--lock=${seededLock}`], { cwd: root });
  rmSync(seededLock, { force: true });
  if (!installed) return false;
  // This wrapper would stand in for the user's own Deno, and it does not wait for a run to finish after Ctrl-C.
  for (const name of ["deno", "deno.cmd", "deno.ps1"]) rmSync(join(root, "node_modules/.bin", name), { force: true });
  copyFileSync(lockFile, denoRecord);
  return true;
}

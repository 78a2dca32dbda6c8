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
const dawnFolder = join(root, "node_modules/webgpu");

/** @returns {boolean} whether node_modules holds what the lock file asks for */
export function ensurePackages() {
  const madeByNpm = existsSync(npmRecord);
  // Deno lays node_modules out differently, so it must not install over npm's work.
  const denoMayInstall = Boolean(process.versions.deno) && !madeByNpm;
  if (isCurrent(denoMayInstall ? denoRecord : npmRecord)) return true;
  if (findProgram("npm")) return installWithNpm(madeByNpm, madeByNpm && existsSync(dawnFolder));
  if (denoMayInstall) return installWithDeno();
  console.error(`The npm packages are out of date and npm is not on the PATH. Run "npm install" in ${root}`);
  if (madeByNpm) console.error('or delete node_modules there, and "deno task" will install them without npm.');
  return false;
}

/** @returns {boolean} whether the optional package `webgpu`, which is Dawn, is installed */
export function ensureDawn() {
  if (existsSync(dawnFolder)) return true;
  if (existsSync(npmRecord) && findProgram("npm")) return installWithNpm(true, true);
  console.error(`Only npm can add Dawn. Install npm, delete node_modules in ${root} and run this again.`);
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

/**
 * @param {boolean} update whether to keep what is already installed
 * @param {boolean} withDawn whether to add Dawn, or to keep it: an update removes whatever the lock file lacks
 */
function installWithNpm(update, withDawn) {
  console.error(`Installing npm packages${withDawn ? ", with Dawn" : ""}`);
  const action = update ? `install --no-save${withDawn ? ` ${dawnArguments()}` : ""}` : "ci";
  // The default corpus is a dev dependency, which NODE_ENV=production would leave out.
  const command = `npm ${action} --include=dev --no-audit --no-fund --loglevel=warn`;
  // On Windows npm is a batch file, which only a shell can run.
  return run([command], { cwd: root, shell: true });
}

/** npm skips an optional peer even when it is named, unless it is given another role. `--no-save` still holds. */
function dawnArguments() {
  const { peerDependencies } = JSON.parse(readFileSync(join(root, "package.json"), "utf8"));
  return `--save-dev "webgpu@${peerDependencies.webgpu}"`;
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

#!/usr/bin/env node
// The `shardlab` command. It starts on Node, which has no WebGPU, and hands over to the Deno that npm installed.
import { spawn } from "node:child_process";
import { existsSync, mkdtempSync, readFileSync, rmSync } from "node:fs";
import { createRequire } from "node:module";
import { constants, tmpdir } from "node:os";
import { join } from "node:path";
import process from "node:process";
import { fileURLToPath } from "node:url";

const pathOf = (/** @type {string} */ relative) => fileURLToPath(new URL(relative, import.meta.url));
const source = pathOf("../src/cli/main.ts");
const isClone = existsSync(source);

if (isClone) {
  const { ensurePackages } = await import("./setup/packages.js");
  const { ensureDriver } = await import("./setup/driver.js");
  if (!ensurePackages()) process.exit(1);
  ensureDriver();
}

/** The binary itself: the package's own wrapper dies at Ctrl-C, and does not wait for a checkpoint. */
function findDeno() {
  // Started by Deno, as in `deno run -A npm:shardlab`.
  if (process.versions.deno) return process.execPath;
  try {
    // This finds the binary even where the package's install script was not allowed to run.
    return createRequire(import.meta.url)("deno/install_api.cjs").runInstall();
  } catch (error) {
    console.error(`error: Cannot find Deno, which Shardlab runs on. ${error.message.split("\n")[0]}`);
    console.error('It is an optional dependency of the npm package "deno": run "npm install --include=optional".');
    process.exit(1);
  }
}

// Wherever a plugin lies, it must add to the Shardlab that is running. In a clone's tasks, deno.json sees to that.
const entry = (/** @type {string} */ name) =>
  new URL(isClone ? `../src/${name}.ts` : `../dist/${name}.js`, import.meta.url);
const imports = { shardlab: entry("index"), "shardlab/extend": entry("extend"), "shardlab/nn": entry("nn") };
const importMap = encodeURIComponent(JSON.stringify({ imports }));
// A deno.json or a lock file in the user's folder has no bearing on the command.
const flags = [
  "-A",
  "--no-config",
  "--no-lock",
  "--node-modules-dir=manual",
  `--import-map=data:application/json,${importMap}`,
];
const main = isClone ? source : pathOf("../dist/cli/main.js");

/** Where the command leaves what to say if Deno dies: see src/cli/last-words.ts. It can run without. */
function makeLastWordsPath() {
  try {
    const folder = mkdtempSync(join(tmpdir(), "shardlab-"));
    process.on("exit", () => rmSync(folder, { recursive: true, force: true }));
    return join(folder, "last-words.txt");
  } catch {
    return "";
  }
}

const lastWords = makeLastWordsPath();
const deno = spawn(findDeno(), ["run", ...flags, main, ...process.argv.slice(2)], {
  stdio: "inherit",
  // Paths start at INIT_CWD, and an inherited one may be left over from an npm that was started elsewhere.
  env: { ...process.env, INIT_CWD: process.cwd(), DENO_NO_UPDATE_CHECK: "1", SHARDLAB_LAST_WORDS: lastWords },
});

// A terminal sends Ctrl-C to Deno as well, and the command takes two in quick succession for one.
// On Windows the console tells Deno, and `kill` would end it with no checkpoint.
const SIGNALS = ["SIGINT", "SIGTERM", "SIGHUP"];
for (const signal of SIGNALS) process.on(signal, () => process.platform === "win32" || deno.kill(signal));

// npx passes SIGTERM only to the shell that it starts us in, and dash dies of it without passing it on.
if (process.env.npm_lifecycle_event === "npx" && /^["']?shardlab\b/.test(process.env.npm_lifecycle_script ?? "")) {
  const shell = process.ppid;
  // `killed` means that Deno has had a signal already, and a second would cut its checkpoint short.
  setInterval(() => process.ppid === shell || deno.killed || deno.kill("SIGTERM"), 200).unref();
}

deno.on("error", (error) => {
  console.error(`error: Cannot start Deno. ${error.message}`);
  process.exit(1);
});
deno.on("exit", (status, signal) => {
  const code = status ?? 128 + constants.signals[signal];
  const wasAskedToStop = SIGNALS.some((name) => code === 128 + constants.signals[name]);
  if (code !== 0 && !wasAskedToStop && existsSync(lastWords)) console.error(readFileSync(lastWords, "utf8"));
  process.exit(code);
});

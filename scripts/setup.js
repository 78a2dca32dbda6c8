#!/usr/bin/env -S deno run -A
// Installs what a fresh clone lacks: `setup.js [packages] [driver] [browser]`, or all three with no argument.
// `setup.js dawn` adds the npm package `webgpu`, which is large, and so is installed only when asked for.
// `setup.js node` likewise adds the Node that the package's tests need, if the one on the PATH is too old.
//
// This runs before any package is there, under Node or Deno, so it is plain JavaScript on built-in modules.
// It writes to standard error only, because standard output belongs to the command that follows it.
import process from "node:process";
import { ensureBrowser } from "./setup/browser.js";
import { ensureDriver } from "./setup/driver.js";
import { ensureNode } from "./setup/node.js";
import { ensureDawn, ensurePackages } from "./setup/packages.js";

const asked = process.argv.slice(2);
const everything = asked.length === 0;
const wants = (/** @type {string} */ part) => everything || asked.includes(part);

if (wants("packages") && !ensurePackages()) process.exit(1);
if (asked.includes("dawn") && !(ensurePackages() && ensureDawn())) process.exit(1);
const driverReady = !wants("driver") || ensureDriver();
const browserReady = !wants("browser") || ensureBrowser();
if (asked.includes("node")) ensureNode();

// Many commands and tests need none of these, and the others explain their own failure. So only a full set-up fails.
if (everything && !(driverReady && browserReady)) process.exit(1);
